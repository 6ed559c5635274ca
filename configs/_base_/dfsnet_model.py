# DFSNet as published: ResNet-50, FPN P3-P7, two stages and the adaptive module between them.
_base_ = "resnet50.py"

strides = [8, 16, 32, 64, 128]
stage = dict(
    num_classes=15,
    in_channels=256,
    feat_channels=256,
    stacked_convs=2,
    bbox_coder=dict(
        type="DeltaXYWHTRBBoxCoder",
        angle_version="le135",
        norm_factor=1,
        edge_swap=False,
        proj_xy=True,
        use_box_type=False,
    ),
    loss_cls=dict(type="mmdet.FocalLoss", use_sigmoid=True),
    loss_bbox=dict(type="mmdet.SmoothL1Loss", beta=0.11),
)
matching = dict(type="SparseMaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.4, min_pos_iou=0)
every_anchor = dict(allowed_border=-1, pos_weight=-1)

model = dict(
    type="RefineSingleStageDetector",
    neck=dict(
        type="mmdet.FPN",
        in_channels=[256, 512, 1024, 2048],
        out_channels=256,
        start_level=1,
        add_extra_convs="on_input",
        num_outs=5,
    ),
    bbox_head_init=dict(
        type="HorizontalToOrientedHead",
        anchor_generator=dict(
            type="FakeRotatedAnchorGenerator",
            angle_version="le135",
            scales=[4],
            ratios=[1.0],
            strides=strides,
        ),
        **stage,
    ),
    bbox_head_refine=[
        dict(
            type="DFSRefineHead",
            frm_cfg=dict(type="ReceptiveFieldAdaptiveModule", feat_channels=256, strides=strides),
            anchor_generator=dict(type="PseudoRotatedAnchorGenerator", strides=strides),
            **stage,
        )
    ],
    train_cfg=dict(
        # Stage 1 matches on the objects' enclosing horizontal boxes, stage 2 on rotated IoU.
        init=dict(
            assigner=dict(iou_calculator=dict(type="FakeRBboxOverlaps2D"), **matching),
            **every_anchor,
        ),
        refine=[dict(assigner=matching, **every_anchor)],
        stage_loss_weights=[1.0],
    ),
    test_cfg=dict(score_thr=0.05, nms=dict(iou_threshold=0.1)),
)
