_base_ = "imagenet.py"

model = dict(
    backbone=dict(
        type="FoldedResNet",
        depth=50,
        frozen_stages=1,
        norm_eval=True,
        init_cfg=dict(type="HubWeights", source="timm/resnet50.tv_in1k"),
    ),
)
