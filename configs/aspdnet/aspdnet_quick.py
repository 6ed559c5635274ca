# Counting on two CPU cores: rs-plugins train configs/aspdnet/aspdnet_quick.py --data DIR
_base_ = ["../_base_/resnet50.py", "../_base_/quick.py"]

_base_.backbone.update(out_indices=(1, 2), frozen_stages=1)
# If most crops were placed on objects, the model would learn to overcount.
_base_.train_dataloader.dataset.pipeline[1].update(object_prob=0.3, any_angle_prob=0.5)

task = "density"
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
        norm_steps=800,
        sigma=8,
        loss="poisson",
    ),
)
val_evaluator = test_evaluator = dict(type="CountMetric")
train_cfg = dict(max_iters=1500)
# At the base learning rate the deformable offsets diverge, and the last layer learns too slowly.
rates = dict(conv_offset=dict(lr_mult=0.05), conv_density=dict(lr_mult=10))
optim_wrapper = dict(
    optimizer=dict(type="MuonAdamW", lr=1.5e-3), paramwise_cfg=dict(custom_keys=rates)
)
custom_hooks = [dict(type="AverageWeightsHook")]
