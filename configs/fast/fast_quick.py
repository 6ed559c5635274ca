# The fast detector on two CPU cores: rs-plugins train configs/fast/fast_quick.py --data DIR
_base_ = ["../_base_/fast_model.py", "../_base_/quick_oriented.py"]

train_dataloader = dict(batch_size=8)
train_cfg = dict(max_iters=12000, val_interval=12000)
optim_wrapper = dict(paramwise_cfg=None)
default_hooks = dict(checkpoint=dict(interval=1000))
