# The paper's second stage: train with --from FIRST_STAGE/model.pth --trainval.
# The paper does not say how long this stage is.
_base_ = "rfl_undersampled_r50_fpn_180k_xview.py"

train_cfg = dict(max_iters=20_000, val_interval=20_000)
optim_wrapper = dict(optimizer=dict(lr=0.001))
param_scheduler = None
