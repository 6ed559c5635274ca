# The backbone, data and schedule of the quick configs: a fixed number of small crops, so that a run
# takes the same time on any dataset. `--data DIR` supplies the folders and the classes.
_base_ = "runtime.py"

steps = 3000
# Choose the images' scale from the objects' sizes, and enlarge the crops if the objects need it.
fit_to_data = True

# ResNet-18 without its last stage. That stage takes a fifth of the time, and its receptive field
# is larger than a crop.
backbone = dict(
    depth=18,
    num_stages=3,
    strides=(1, 2, 2),
    dilations=(1, 1, 1),
    out_indices=(0, 1, 2),
    frozen_stages=0,
    init_cfg=dict(source="timm/resnet18.tv_in1k"),
)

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
        max_repeats=8,
        balance=0.2,
        background=0.1,
        pipeline=[
            dict(type="LoadScene"),
            dict(
                type="RandomView",
                size=224,
                zoom=(0.7, 1.4),
                zoom_prob=0.5,
                any_angle_prob=0.15,
                object_prob=0.8,
                gain=(0.8, 1.25),
            ),
            dict(type="mmdet.PackDetInputs"),
        ],
    ),
)
# On a GPU, loading in the main process would be the bottleneck.
on_gpu = dict(train_dataloader=dict(num_workers=6, persistent_workers=True, pin_memory=True))
val_dataloader = dict(
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="SceneDataset", data_root=None, test_mode=True),
)
test_dataloader = val_dataloader

train_cfg = dict(type="IterBasedTrainLoop", max_iters=steps, val_interval=steps)
optim_wrapper = dict(
    type="AutoAmpOptimWrapper",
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
