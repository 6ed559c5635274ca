# What teaches an oriented detector most in minutes: small turned views that favour the rarer
# classes, objects pasted on their empty ground, Muon, averaged weights, and plain views at the end.
_base_ = "quick.py"

_base_.train_dataloader.dataset.pipeline[1].update(size=160, any_angle_prob=0.5, rarity=0.5)
_base_.train_dataloader.dataset.pipeline.insert(2, dict(type="PasteObjects", tries=12))
train_dataloader = dict(batch_size=4)
optim_wrapper = dict(optimizer=dict(type="MuonAdamW", lr=2e-3))
custom_hooks = [dict(type="AverageWeightsHook"), dict(type="PlainViewsHook")]
