# DFSNet for two CPU cores: rs-plugins train configs/dfsnet/dfsnet_quick.py --data DIR
_base_ = ["../_base_/resnet50.py", "../_base_/quick_oriented.py"]

model = dict(
    type="mmdet.SingleStageDetector",
    backbone=_base_.backbone,
    neck=dict(
        type="mmdet.FPN",
        in_channels=[64, 128, 256],
        out_channels=48,
        num_outs=4,
        norm_cfg=dict(type="BN"),
    ),
    # P2-P5 instead of P3-P7: small objects need the finer level.
    bbox_head=dict(type="AlignedDFSHead", num_classes=15, in_channels=48, strides=(4, 8, 16, 32)),
    # At the paper's 0.1, ships moored side by side suppress each other.
    test_cfg=dict(score_thr=0.03, nms=dict(iou_threshold=0.3)),
)
# At the base learning rate the deformable offsets diverge.
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(conv_offset=dict(lr_mult=0.05))))
train_cfg = dict(max_iters=2800)
