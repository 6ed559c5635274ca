# The most accurate detector for your own data on a GPU: rs-plugins train best_gpu.py --data DIR
# It trains channels-last, and in bfloat16 where the card has it.
_base_ = ["../_base_/best_model.py", "../_base_/quick_oriented.py"]

_base_.train_dataloader.dataset.pipeline[1].size = 512
_base_.train_dataloader.dataset.pipeline[2].tries = 48
train_dataloader = dict(batch_size=8)
on_gpu = dict(train_dataloader=dict(num_workers=8))
train_cfg = dict(max_iters=12000, val_interval=4000)
optim_wrapper = dict(optimizer=dict(lr=1e-3))
default_hooks = dict(checkpoint=dict(interval=1000))
