# The paper's DOTA-v1.0 recipe.
_base_ = ["../_base_/dfsnet_model.py", "../_base_/dota.py", "../_base_/runtime.py"]

_base_.train_dataloader.dataset.pipeline[1].quarter_turns = False
train_dataloader = dict(batch_size=4)
val_cfg = test_cfg = dict(preprocessing=dict(tile_size=1024, tile_overlap=256))
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=24, val_interval=6)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="SGD", lr=0.01, momentum=0.9, weight_decay=1e-4),
    clip_grad=dict(max_norm=35),
)
# The learning rate is for a batch of 16, as on four GPUs, and is scaled to the batch in use.
auto_scale_lr = dict(enable=True, base_batch_size=16)
param_scheduler = [
    dict(type="LinearLR", start_factor=1 / 3, by_epoch=False, end=500),
    dict(type="MultiStepLR", milestones=[18, 22], gamma=0.1),
]
