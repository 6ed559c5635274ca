# DOTA as it is published, with no splitting step. `--data DIR` replaces the folders and classes.
classes = (
    "plane", "baseball-diamond", "bridge", "ground-track-field", "small-vehicle",
    "large-vehicle", "ship", "tennis-court", "basketball-court", "storage-tank",
    "soccer-ball-field", "roundabout", "harbor", "swimming-pool", "helicopter",
)  # fmt: skip

train_dataloader = dict(
    batch_size=1,
    num_workers=4,
    persistent_workers=True,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(
        type="SceneDataset",
        data_root="data/dota/train",
        classes=classes,
        tile_size=1024,
        tile_overlap=256,
        background=0.1,
        pipeline=[
            dict(type="LoadScene"),
            dict(type="RandomView", size=1024),
            dict(type="mmdet.PackDetInputs"),
        ],
    ),
)
val_dataloader = dict(
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="SceneDataset", data_root="data/dota/val", classes=classes, test_mode=True),
)
test_dataloader = val_dataloader
