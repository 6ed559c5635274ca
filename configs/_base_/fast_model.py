# The fast detector: MobileNetV4 up to stride 16, a narrow FPN, and a head of 1 x 1 convolutions.
_base_ = "imagenet.py"

widths = (64, 96, 96)
weights = "timm/mobilenetv4_conv_small.e2400_r224_in1k"

model = dict(
    type="mmdet.SingleStageDetector",
    backbone=dict(
        type="TimmBackbone",
        name="mobilenetv4_conv_small",
        out_indices=(2, 3),
        normalised=False,
        init_cfg=dict(type="HubWeights", source=weights, part="network"),
    ),
    neck=dict(type="SumNeck", in_channels=(64, 96), out_channels=widths),
    bbox_head=dict(type="FastHead", num_classes=15, in_channels=widths),
    test_cfg=dict(score_thr=0.03, nms=dict(iou_threshold=0.3)),
)
