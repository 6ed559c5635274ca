# APE as published: ResNet-50, a 256-channel PAFPN, the anchor-free RPN and the two-stage cascade.
_base_ = "resnet50.py"

matching = dict(pos_iou_thr=0.5, neg_iou_thr=0.5, match_low_quality=False)
sampler = dict(type="mmdet.RandomSampler", num=512, pos_fraction=0.25, add_gt_as_proposals=True)

model = dict(
    type="mmdet.FasterRCNN",
    neck=dict(type="mmdet.PAFPN", in_channels=[256, 512, 1024, 2048], out_channels=256, num_outs=5),
    rpn_head=dict(type="APERPNHead", in_channels=256, feat_channels=256),
    roi_head=dict(type="APECascadeRoIHead", num_classes=15, in_channels=256, fc_channels=1024),
    train_cfg=dict(
        rpn=None,
        rpn_proposal=dict(nms_pre=2000, nms=dict(iou_threshold=0.7), max_per_img=2000),
        rcnn=[
            dict(assigner=dict(type="LIIoUAssigner", **matching), sampler=sampler),
            dict(assigner=dict(type="SparseMaxIoUAssigner", **matching), sampler=sampler),
        ],
    ),
    # There is no nms_pre or max_per_img, so a crowded image loses no detections to a cap.
    test_cfg=dict(
        rpn=dict(score_thr=0.05, nms=dict(iou_threshold=0.7)),
        rcnn=dict(score_thr=0.01, nms=dict(iou_threshold=0.1)),
    ),
)
