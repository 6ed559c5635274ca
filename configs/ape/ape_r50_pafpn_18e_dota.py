# The paper's DOTA-v1.0 recipe, for one GPU. The paper does not say how long it trains. With 18
# epochs, its learning-rate drops at 2/3 and 8/9 of the run fall on whole epochs.
_base_ = ["../_base_/ape_model.py", "../_base_/dota.py", "../_base_/runtime.py"]

tiles = _base_.train_dataloader.dataset
tiles.pipeline[1].flip_prob = 0
train_dataloader = dict(
    dataset=dict(_delete_=True, type="ClassBalancedDataset", oversample_thr=0.1, dataset=tiles)
)
val_cfg = test_cfg = dict(preprocessing=dict(tile_size=1024, tile_overlap=256))

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=18, val_interval=6)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="SGD", lr=0.00125, momentum=0.9, weight_decay=1e-4),
    clip_grad=dict(max_norm=35),
)
# The learning rate is for a batch of one image, and is scaled to the batch in use.
auto_scale_lr = dict(enable=True, base_batch_size=1)
param_scheduler = [
    dict(type="LinearLR", start_factor=1 / 3, by_epoch=False, end=500),
    dict(type="MultiStepLR", milestones=[12, 16], gamma=0.1),
]
