# DFSNet for two CPU cores: rs-plugins train configs/dfsnet/dfsnet_quick.py --data DIR
_base_ = ["../_base_/dfsnet_model.py", "../_base_/quick_oriented.py"]

# P2-P5 instead of P3-P7: images are not enlarged, so small objects need the finer level.
strides = [4, 8, 16, 32]
channels = 48
narrow = dict(
    in_channels=channels,
    feat_channels=channels,
    # The angle in radians, not half turns, so that it counts for as much as the other four numbers.
    bbox_coder=dict(_base_.stage.bbox_coder, norm_factor=None),
    # MMRotate's small initial weights suit a long schedule.
    init_cfg=dict(
        type="Kaiming",
        layer="Conv2d",
        override=[
            dict(type="Normal", name="retina_cls", std=0.01, bias_prob=0.01),
            dict(type="Normal", name="retina_reg", std=0.001),
        ],
    ),
)

refine = _base_.model.bbox_head_refine[0]
refine.update(narrow)
refine.frm_cfg.update(feat_channels=channels, strides=strides)
refine.anchor_generator.strides = strides

model = dict(
    backbone=_base_.backbone,
    neck=dict(in_channels=[64, 128, 256], out_channels=channels, start_level=0, num_outs=4),
    bbox_head_init=dict(anchor_generator=dict(strides=strides), **narrow),
    # At the paper's 0.1, ships moored side by side suppress each other.
    test_cfg=dict(nms=dict(iou_threshold=0.3)),
)
# Its steps cost more than APE's.
train_cfg = dict(max_iters=2400)
