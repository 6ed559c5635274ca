# One class of DOTA's scenes, in tiles at their own resolution where the paper shrinks them.
_base_ = "aspdnet_vgg16_400e_rsoc_building.py"

subset = dict(data_root="data/rsoc/ship", only=["ship"])
train_dataloader = dict(batch_size=1, dataset=dict(tile_size=512, background=0.2, **subset))
val_dataloader = test_dataloader = dict(dataset=subset)
