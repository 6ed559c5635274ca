# APE for two CPU cores: rs-plugins train configs/ape/ape_quick.py --data DIR
_base_ = ["../_base_/best_model.py", "../_base_/quick_oriented.py"]

model = dict(
    backbone=_base_.backbone,
    neck=dict(in_channels=[64, 128, 256], out_channels=64, num_outs=4),
    rpn_head=dict(in_channels=64, feat_channels=64, strides=(4, 8, 16, 32)),
    roi_head=dict(
        in_channels=64, fc_channels=256, featmap_strides=(4, 8, 16), roi_size=5, labels_a_view=16
    ),
    train_cfg=dict(rpn_proposal=dict(nms_pre=150, max_per_img=48)),
    test_cfg=dict(rpn=dict(score_thr=0.1)),
)
train_cfg = dict(max_iters=2400)
