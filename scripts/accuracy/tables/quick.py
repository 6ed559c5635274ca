# For a CPU. The stock models are narrowed as ours are, and moved to the backbone's three strides.
common = "ape_quick.py"

levels, strides = [64, 128, 256], [4, 8, 16, 32]
suppression = dict(score_thr=0.003, nms=dict(iou_threshold=0.3))
oriented_rcnn = dict(
    neck=dict(in_channels=levels, out_channels=64),
    rpn_head=dict(in_channels=64, feat_channels=64, anchor_generator=dict(scales=[4])),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=64, featmap_strides=strides[:3], finest_scale=28),
        bbox_head=dict(in_channels=64, fc_out_channels=256),
    ),
    train_cfg=dict(
        rpn=dict(allowed_border=-1),
        rpn_proposal=dict(nms_pre=200, max_per_img=300),
        rcnn=dict(sampler=dict(num=96)),
    ),
    test_cfg=dict(rpn=dict(nms_pre=300, max_per_img=300), rcnn=suppression),
)
s2anet_stage = dict(
    in_channels=48,
    feat_channels=48,
    anchor_generator=dict(strides=strides),
    # Regress the angle in radians, not in units of pi, so that it weighs as much as the other
    # terms.
    bbox_coder=dict(norm_factor=None),
    # MMRotate's small initial weights learn too slowly for this short schedule.
    init_cfg=dict(
        type="Kaiming",
        layer="Conv2d",
        override=[
            dict(type="Normal", name="retina_cls", std=0.01, bias_prob=0.01),
            dict(type="Normal", name="retina_reg", std=0.001),
        ],
    ),
)
s2anet = {
    "model.neck": dict(in_channels=levels, out_channels=48, start_level=0, num_outs=4),
    "model.bbox_head_init": s2anet_stage,
    "model.bbox_head_refine.0": dict(s2anet_stage, frm_cfg=dict(feat_channels=48, strides=strides)),
    "model.test_cfg.nms.iou_threshold": 0.3,
}

rows = {
    "Oriented R-CNN": dict(
        base="mmrotate::oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py",
        options={"model": oriented_rcnn},
    ),
    "S2ANet": dict(base="mmrotate::s2anet/s2anet-le135_r50_fpn_1x_dota.py", options=s2anet),
    "APE": dict(base="rs_plugins::ape/ape_quick.py"),
    "APE with LIIoU": dict(
        base="rs_plugins::ape/ape_quick.py", options={"model.roi_head.length_independent": True}
    ),
    "DFSNet": dict(base="rs_plugins::dfsnet/dfsnet_quick.py"),
    "fast": dict(base="rs_plugins::fast/fast_quick.py"),
    "best": dict(base="rs_plugins::best/best_quick.py"),
}
