# The paper's winning entry for DOTA-v1.5 is an ensemble of three of these models; see
# docs/guides/leaderboard.md. The paper does not name its scales; these are DOTA's usual ones.
_base_ = "ape_r50_pafpn_18e_dota.py"

classes = (*_base_.classes, "container-crane")

model = dict(
    backbone=dict(
        type="mmdet.ResNeXt",
        depth=101,
        groups=32,
        base_width=4,
        init_cfg=dict(source="timm/resnext101_32x4d.gluon_in1k"),
    ),
    roi_head=dict(num_classes=len(classes)),
)
# DOTA-v1.5's score counts difficult objects, so they are used in training.
train_dataloader = dict(
    dataset=dict(dataset=dict(classes=classes, scales=(0.5, 1.0, 1.5), ignore_difficult=False))
)
val_dataloader = test_dataloader = dict(dataset=dict(classes=classes))
val_evaluator = test_evaluator = dict(protocol="dota-v1.5")
