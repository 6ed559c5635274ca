# APE for two CPU cores: rs-plugins train configs/ape/ape_quick.py --data DIR
_base_ = ["../_base_/ape_model.py", "../_base_/quick.py"]

for stage in _base_.model.train_cfg.rcnn:
    stage.sampler.num = 48

model = dict(
    backbone=dict(depth=18, frozen_stages=0, init_cfg=dict(source="timm/resnet18.tv_in1k")),
    neck=dict(in_channels=[64, 128, 256, 512], out_channels=64),
    rpn_head=dict(
        in_channels=64,
        feat_channels=64,
        loss_bbox=dict(type="mmdet.SmoothL1Loss", beta=0.1, loss_weight=0.5),
    ),
    roi_head=dict(in_channels=64, fc_channels=256, featmap_strides=(4, 8, 16, 32)),
    train_cfg=dict(rpn_proposal=dict(nms_pre=100, max_per_img=150)),
)
