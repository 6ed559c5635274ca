# The paper's recipe for RSOC's buildings: mirrored quarters of its 512-pixel images.
_base_ = ["../_base_/aspdnet_model.py", "../_base_/runtime.py"]

root = "data/rsoc/building"
train_dataloader = dict(
    batch_size=32,
    num_workers=4,
    persistent_workers=True,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(
        type="SceneDataset",
        data_root=root,
        split="train",
        tile_size=256,
        # Nine crops of an image, and their mirror images.
        times=18 / 4,
        pipeline=[
            dict(type="LoadScene"),
            dict(type="mmdet.RandomFlip", prob=0.5),
            dict(type="mmdet.PackDetInputs"),
        ],
    ),
)
val_dataloader = test_dataloader = dict(
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="SceneDataset", data_root=root, split="val", test_mode=True),
)
val_evaluator = test_evaluator = dict(type="CountMetric")

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=400, val_interval=20)
optim_wrapper = dict(
    type="OptimWrapper", optimizer=dict(type="SGD", lr=1e-5, momentum=0.95, weight_decay=5e-4)
)
