# The data and schedule of the quick configs: a fixed number of small views, so that a run takes
# the same time on any dataset. `--data DIR` supplies the folders and the classes.
_base_ = "runtime.py"

steps = 2400

train_dataloader = dict(
    batch_size=6,
    # On two cores a worker process only takes time from the convolutions.
    num_workers=0,
    sampler=dict(type="InfiniteSampler", shuffle=True),
    dataset=dict(
        type="SceneDataset",
        data_root=None,
        tile_size=1024,
        tile_overlap=256,
        pipeline=[
            dict(type="LoadScene"),
            dict(
                type="RandomView",
                size=224,
                zoom=(0.75, 1.33),
                any_angle_prob=0.3,
                object_prob=0.8,
                gain=(0.8, 1.25),
            ),
            dict(type="mmdet.PackDetInputs"),
        ],
    ),
)
val_dataloader = dict(
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="SceneDataset", data_root=None, test_mode=True),
)
test_dataloader = val_dataloader

train_cfg = dict(type="IterBasedTrainLoop", max_iters=steps, val_interval=steps)
optim_wrapper = dict(
    type="CpuAmpOptimWrapper",
    optimizer=dict(type="AdamW", lr=8e-4, weight_decay=0.05),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.4))),
    clip_grad=dict(max_norm=10),
)
# The decay runs to the end of training, so `train_cfg.max_iters` alone sets the length.
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=100),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.02, by_epoch=False),
]
default_hooks = dict(
    checkpoint=dict(by_epoch=False, interval=200), logger=dict(log_metric_by_epoch=False)
)
log_processor = dict(by_epoch=False, window_size=50)
