_base_ = "aspdnet_vgg16_400e_rsoc_ship.py"

subset = dict(dataset=dict(data_root="data/rsoc/small-vehicle", only=["small-vehicle"]))
train_dataloader = val_dataloader = test_dataloader = subset
