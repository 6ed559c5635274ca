_base_ = "aspdnet_vgg16_400e_rsoc_building.py"

model = dict(density_head=dict(deformable=False))
