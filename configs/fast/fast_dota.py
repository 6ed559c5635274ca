# The fast detector for DOTA-v1.0, on a GPU.
_base_ = ["../_base_/fast_model.py", "../_base_/dota_recipe.py"]

train_dataloader = dict(batch_size=8, num_workers=8)
train_cfg = dict(max_epochs=36)
optim_wrapper = dict(optimizer=dict(lr=1e-3))
