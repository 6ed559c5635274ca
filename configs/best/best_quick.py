# The most accurate detector for two CPU cores: rs-plugins train best_quick.py --data DIR
_base_ = "../ape/ape_quick.py"

channels = 96
model = dict(
    neck=dict(out_channels=channels),
    rpn_head=dict(in_channels=channels, feat_channels=channels),
    roi_head=dict(in_channels=channels),
    train_cfg=dict(rpn_proposal=dict(nms_pre=300, max_per_img=64)),
)
_base_.train_dataloader.dataset.pipeline.insert(3, dict(type="RandomAppearance", prob=0.5))
train_dataloader = dict(batch_size=6)
train_cfg = dict(max_iters=7000, val_interval=7000)
