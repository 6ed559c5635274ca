# Horizontal boxes on two CPU cores: rs-plugins train configs/rfl/rfl_quick.py --data DIR
_base_ = ["../_base_/rfl_model.py", "../_base_/quick.py"]

default_scope = "mmdet"
visualizer = dict(type="mmdet.DetLocalVisualizer")
channels = 64
_base_.train_dataloader.dataset.pipeline[1].update(upright=True)

model = dict(
    backbone=_base_.backbone,
    neck=dict(in_channels=[64, 128, 256], out_channels=channels, num_outs=4),
    rpn_head=dict(
        in_channels=channels,
        feat_channels=channels,
        anchor_generator=dict(scales=[4], strides=[4, 8, 16, 32]),
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=channels, featmap_strides=[4, 8, 16], finest_scale=32),
        bbox_head=dict(in_channels=channels, fc_out_channels=256, reg_class_agnostic=True),
    ),
    train_cfg=dict(
        rpn=dict(assigner=dict(pos_iou_thr=0.6, min_pos_iou=0.1), sampler=dict(num=128)),
        rpn_proposal=dict(nms_pre=100, max_per_img=150),
        rcnn=dict(sampler=dict(num=64)),
    ),
    test_cfg=dict(rpn=dict(nms_pre=500, max_per_img=500), rcnn=dict(score_thr=0.02)),
)
val_evaluator = test_evaluator = dict(task=2, rpn_recall=True)
train_cfg = dict(max_iters=2000)
