# The xView winner: Faster R-CNN on ResNet-50 and FPN, with Reduced Focal Loss in both stages.
_base_ = "resnet50.py"

strides = [4, 8, 16, 32, 64]
# An ignored or undersampled object is never used as a negative.
matching = dict(type="SparseMaxIoUAssigner", spare_ignored=True)
sampler = dict(type="RandomSampler", pos_fraction=0.5)
proposals = dict(nms=dict(type="nms", iou_threshold=0.7), min_bbox_size=0)

model = dict(
    type="FasterRCNN",
    neck=dict(type="FPN", in_channels=[256, 512, 1024, 2048], out_channels=256, num_outs=5),
    rpn_head=dict(
        type="mmdet.RPNHead",
        in_channels=256,
        feat_channels=256,
        anchor_generator=dict(
            type="AnchorGenerator", scales=[8], ratios=[0.5, 1, 2], strides=strides
        ),
        loss_cls=dict(type="ReducedFocalLoss", use_sigmoid=True, threshold=0.5),
        loss_bbox=dict(type="L1Loss"),
    ),
    roi_head=dict(
        type="StandardRoIHead",
        bbox_roi_extractor=dict(
            type="FastRoIExtractor",
            roi_layer=dict(type="RoIAlign", output_size=7, sampling_ratio=2),
            out_channels=256,
            featmap_strides=strides[:4],
        ),
        bbox_head=dict(
            type="Shared2FCBBoxHead",
            in_channels=256,
            fc_out_channels=1024,
            num_classes=60,
            loss_cls=dict(type="ReducedFocalLoss", threshold=0.25),
            loss_bbox=dict(type="L1Loss"),
        ),
    ),
    train_cfg=dict(
        rpn=dict(
            assigner=dict(pos_iou_thr=0.7, neg_iou_thr=0.3, min_pos_iou=0.3, **matching),
            sampler=dict(num=512, add_gt_as_proposals=False, **sampler),
            allowed_border=-1,
            pos_weight=-1,
        ),
        rpn_proposal=dict(nms_pre=2000, max_per_img=2000, **proposals),
        rcnn=dict(
            assigner=dict(pos_iou_thr=0.5, neg_iou_thr=0.5, match_low_quality=False, **matching),
            sampler=dict(num=1024, add_gt_as_proposals=True, **sampler),
            pos_weight=-1,
        ),
    ),
    test_cfg=dict(
        # `predict` and validation raise these caps on a crowded tile.
        rpn=dict(nms_pre=2000, max_per_img=2000, **proposals),
        rcnn=dict(score_thr=0.01, nms=dict(type="nms", iou_threshold=0.5), max_per_img=-1),
    ),
)
