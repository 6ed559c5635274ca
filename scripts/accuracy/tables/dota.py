# For a GPU: ResNet-50, tiles of 1024, two a step, and 12 epochs. Each row has its usual optimiser.
common = "dfsnet_r50_fpn_2x_dota.py"
options = {
    "train_dataloader.batch_size": 2,
    "train_cfg.max_epochs": 12,
    "param_scheduler.1.milestones": [8, 11],
    "auto_scale_lr.enable": False,
    "optim_wrapper.optimizer.lr": 0.0025,
}
adamw = dict(_delete_=True, type="AdamW", lr=1e-4, weight_decay=0.05)

rows = {
    "Oriented R-CNN": dict(
        base="mmrotate::oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py",
        options={"optim_wrapper.optimizer.lr": 0.005},
    ),
    "RTMDet-R": dict(
        base="mmrotate::rotated_rtmdet/rotated_rtmdet_l-3x-dota.py",
        options={
            "model.backbone.out_indices": (1, 2, 3),
            "model.neck": dict(in_channels=[512, 1024, 2048], norm_cfg=dict(type="BN")),
            "model.bbox_head.norm_cfg.type": "BN",
            "optim_wrapper": dict(optimizer=adamw, paramwise_cfg=dict(bypass_duplicate=True)),
        },
    ),
    "S2ANet": dict(base="mmrotate::s2anet/s2anet-le135_r50_fpn_1x_dota.py"),
    "APE": dict(base="rs_plugins::ape/ape_r50_pafpn_18e_dota.py", proposals=True),
    "DFSNet": dict(base="rs_plugins::dfsnet/dfsnet_r50_fpn_2x_dota.py"),
    "best": dict(
        base="rs_plugins::best/best_convnext_t_ms_18e_dota.py",
        options={
            "model.neck.in_channels": [256, 512, 1024, 2048],
            "optim_wrapper.optimizer": adamw,
        },
    ),
}
