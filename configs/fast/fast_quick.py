# The fast detector on two CPU cores: rs-plugins train configs/fast/fast_quick.py --data DIR
_base_ = ["../_base_/fast_model.py", "../_base_/quick_oriented.py"]

_base_.train_dataloader.dataset.pipeline[1].update(any_angle_prob=0.25)
_base_.train_dataloader.dataset.pipeline[2].update(tries=16)
_base_.train_dataloader.dataset.pipeline.insert(3, dict(type="RandomAppearance", prob=0.5))
train_dataloader = dict(batch_size=8)
train_cfg = dict(max_iters=12000, val_interval=12000)
optim_wrapper = dict(
    optimizer=dict(lr=3e-3), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.35)))
)
default_hooks = dict(checkpoint=dict(interval=1000))
