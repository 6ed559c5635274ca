# For a GPU: tiles of 1024, two a step, and 12 epochs. The stock rows train as DFSNet does.
common = "dfsnet_r50_fpn_2x_dota.py"
options = {"train_dataloader.batch_size": 2, "train_cfg.max_epochs": 12}
sgd = {
    "param_scheduler.1.milestones": [8, 11],
    "auto_scale_lr.enable": False,
    "optim_wrapper.optimizer.lr": 0.0025,
}

rows = {
    "Oriented R-CNN": dict(
        base="mmrotate::oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py",
        options=sgd | {"optim_wrapper.optimizer.lr": 0.005},
    ),
    "S2ANet": dict(base="mmrotate::s2anet/s2anet-le135_r50_fpn_1x_dota.py", options=sgd),
    "APE": dict(base="rs_plugins::ape/ape_r50_pafpn_18e_dota.py", options=sgd),
    "DFSNet": dict(base="rs_plugins::dfsnet/dfsnet_r50_fpn_2x_dota.py", options=sgd),
    "fast": dict(base="rs_plugins::fast/fast_dota.py"),
    "best": dict(base="rs_plugins::best/best_convnext_t_ms_18e_dota.py"),
}
