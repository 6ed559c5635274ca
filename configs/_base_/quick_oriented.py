# The recipe that trains an oriented detector best in minutes: small rotated crops that favour the
# rarer classes, copy-paste, Muon and an EMA of the weights. Copy-paste and rotation by any
# angle are turned off for the last quarter.
_base_ = "quick.py"

_base_.train_dataloader.dataset.pipeline[1].update(size=160, any_angle_prob=0.5, rarity=0.5)
_base_.train_dataloader.dataset.pipeline.insert(2, dict(type="PasteObjects", tries=12))
train_dataloader = dict(batch_size=4)
optim_wrapper = dict(optimizer=dict(type="MuonAdamW", lr=2e-3))
custom_hooks = [dict(type="AverageWeightsHook"), dict(type="PlainViewsHook")]
