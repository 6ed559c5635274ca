# Our training on DOTA: three scales, rotation by any angle, copy-paste, Muon and an EMA of the
# weights. Rotation, flips and copy-paste are turned off for the last quarter.
_base_ = ["dota.py", "runtime.py"]

_base_.train_dataloader.dataset.pipeline[1].any_angle_prob = 0.5
_base_.train_dataloader.dataset.pipeline.insert(2, dict(type="PasteObjects", tries=24))
train_dataloader = dict(dataset=dict(scales=(0.5, 1, 1.5), balance=0.1))

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=18, val_interval=6)
optim_wrapper = dict(
    type="AutoAmpOptimWrapper",
    optimizer=dict(type="MuonAdamW", lr=2e-4, weight_decay=0.05),
    paramwise_cfg=dict(norm_decay_mult=0, bias_decay_mult=0),
    clip_grad=dict(max_norm=35),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=500),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.02, by_epoch=False),
]
custom_hooks = [dict(type="AverageWeightsHook"), dict(type="PlainViewsHook")]
