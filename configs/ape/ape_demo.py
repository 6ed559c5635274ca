# A tiny APE that learns generated scenes from scratch. `rs-plugins demo` trains it.
_base_ = "ape_quick.py"

fit_to_data = False
_base_.train_dataloader.dataset.pipeline[1].update(zoom=(0.9, 1.1), any_angle_prob=0)

model = dict(
    backbone=dict(base_channels=16, frozen_stages=-1, norm_eval=False, init_cfg=None),
    neck=dict(in_channels=[16, 32, 64], out_channels=32),
    rpn_head=dict(in_channels=32, feat_channels=32),
    roi_head=dict(in_channels=32, fc_channels=128),
)
train_cfg = dict(max_iters=600)
optim_wrapper = dict(paramwise_cfg=None)
