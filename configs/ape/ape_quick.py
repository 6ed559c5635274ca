# APE for two CPU cores: rs-plugins train configs/ape/ape_quick.py --data DIR
_base_ = ["../_base_/ape_model.py", "../_base_/quick.py"]

for stage in _base_.model.train_cfg.rcnn:
    stage.sampler.num = 48

model = dict(
    backbone=_base_.backbone,
    neck=dict(in_channels=[64, 128, 256], out_channels=64),
    rpn_head=dict(
        in_channels=64,
        feat_channels=64,
        loss_bbox=dict(type="mmdet.SmoothL1Loss", beta=0.1, loss_weight=0.5),
    ),
    roi_head=dict(
        in_channels=64,
        fc_channels=256,
        featmap_strides=(4, 8, 16),
        # On small objects the vertex loss is mostly label noise, and would drown this one.
        loss_cls=dict(type="mmdet.CrossEntropyLoss", loss_weight=2.0),
    ),
    train_cfg=dict(rpn_proposal=dict(nms_pre=100, max_per_img=150)),
    # At the paper's 0.1, ships moored side by side suppress each other.
    test_cfg=dict(rcnn=dict(score_thr=0.003, nms=dict(iou_threshold=0.3))),
)
