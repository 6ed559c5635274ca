# Counting on two CPU cores: rs-plugins train configs/aspdnet/aspdnet_quick.py --data DIR
_base_ = ["../_base_/resnet50.py", "../_base_/quick.py"]

_base_.backbone.out_indices = (1, 2)
model = dict(
    type="DensityCounter",
    backbone=_base_.backbone,
    neck=dict(type="mmdet.FPN", in_channels=[128, 256], out_channels=96, num_outs=2),
    density_head=dict(
        type="DensityHead",
        in_channels=96,
        num_classes=1,
        pyramid_channels=32,
        channels=(64, 48, 48),
        sigma=8,
        gain=10,
        count_weight=0.5,
    ),
)
val_evaluator = test_evaluator = dict(type="CountMetric")
