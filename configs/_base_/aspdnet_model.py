# ASPDNet as published: VGG-16 to conv4_3, attention, the scale pyramid and deformable convolutions.
_base_ = "imagenet.py"

task = "density"
model = dict(
    type="DensityCounter",
    backbone=dict(
        type="VGG16Features", init_cfg=dict(type="HubWeights", source="timm/vgg16.tv_in1k")
    ),
    density_head=dict(type="DensityHead", in_channels=512, num_classes=1),
)
