# The paper's recipe. xView's val labels were never published, so a fifth of its train is set aside.
_base_ = ["../_base_/rfl_model.py", "../_base_/runtime.py"]

default_scope = "mmdet"
visualizer = dict(type="mmdet.DetLocalVisualizer")
model = dict(roi_head=dict(bbox_head=dict(loss_cls=dict(continuous=False))))

tiles = dict(tile_size=700, tile_overlap=80)
train_dataloader = dict(
    batch_size=2,
    num_workers=4,
    persistent_workers=True,
    sampler=dict(type="InfiniteSampler", shuffle=True),
    dataset=dict(
        type="SceneDataset",
        data_root="data/xview",
        split="train",
        background=0.1,
        pipeline=[
            dict(type="LoadScene"),
            # Tiles at 500 to 900 pixels, flipped, and turned by quarters or by 10 degrees.
            dict(
                type="RandomView",
                size=700,
                zoom=(5 / 7, 9 / 7),
                tilt=10,
                tilt_prob=0.2,
                upright=True,
            ),
            dict(type="YOLOXHSVRandomAug"),
            dict(type="PackDetInputs"),
        ],
        **tiles,
    ),
)
val_dataloader = test_dataloader = dict(
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="SceneDataset", data_root="data/xview", split="val", test_mode=True),
)
val_cfg = test_cfg = dict(preprocessing=tiles)
val_evaluator = test_evaluator = dict(protocol="xview", rpn_recall=True)

train_cfg = dict(type="IterBasedTrainLoop", max_iters=180_000, val_interval=30_000)
optim_wrapper = dict(
    type="OptimWrapper", optimizer=dict(type="SGD", lr=0.005, momentum=0.9, weight_decay=1e-4)
)
# The paper's learning rate is for two GPUs, on each of which Detectron puts two images.
auto_scale_lr = dict(enable=True, base_batch_size=4)
param_scheduler = [
    dict(type="LinearLR", start_factor=1 / 3, by_epoch=False, end=500),
    dict(type="MultiStepLR", by_epoch=False, milestones=[120_000, 140_000], gamma=0.1),
]
default_hooks = dict(
    checkpoint=dict(by_epoch=False, interval=5000), logger=dict(log_metric_by_epoch=False)
)
log_processor = dict(by_epoch=False)
