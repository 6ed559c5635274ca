# The recipe for DOTA-v1.0 on a GPU: ConvNeXt-T, three scales and free rotation. It needs timm.
_base_ = ["../_base_/ape_model.py", "../_base_/dota.py", "../_base_/runtime.py"]

_base_.train_dataloader.dataset.pipeline[1].any_angle_prob = 0.5
train_dataloader = dict(batch_size=2, dataset=dict(scales=(0.5, 1, 1.5), balance=0.1))

weights = dict(type="HubWeights", source="timm/convnext_tiny.fb_in22k_ft_in1k", part="network")
model = dict(
    backbone=dict(
        _delete_=True,
        type="TimmBackbone",
        name="convnext_tiny",
        drop_path_rate=0.1,
        init_cfg=weights,
    ),
    neck=dict(in_channels=[96, 192, 384, 768]),
    roi_head=dict(refine_angle=True, jittered=6),
)

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=18, val_interval=6)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=1e-4, weight_decay=0.05),
    paramwise_cfg=dict(norm_decay_mult=0, bias_decay_mult=0),
    clip_grad=dict(max_norm=35),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=500),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.02, by_epoch=False),
]
