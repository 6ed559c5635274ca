# The most accurate recipe for DOTA-v1.0 on a GPU, with ConvNeXt-T.
_base_ = ["../_base_/best_model.py", "../_base_/dota_recipe.py"]

train_dataloader = dict(batch_size=2)

weights = dict(type="HubWeights", source="timm/convnext_tiny.fb_in22k_ft_in1k", part="network")
model = dict(
    backbone=dict(
        _delete_=True,
        type="TimmBackbone",
        name="convnext_tiny",
        drop_path_rate=0.1,
        init_cfg=weights,
    ),
    neck=dict(in_channels=[96, 192, 384, 768]),
)
