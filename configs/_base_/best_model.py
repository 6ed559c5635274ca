# APE at the paper's width, with our task-aligned RPN, IoU-aware cascade and box voting.
_base_ = "ape_model.py"

model = dict(
    neck=dict(type="mmdet.FPN", norm_cfg=dict(type="BN")),
    rpn_head=dict(type="AlignedRPNHead", base_size=4),
    roi_head=dict(
        type="QualityCascadeRoIHead",
        refine_angle=True,
        jittered=3,
        labels_a_view=128,
        objectness_share=0.3,
    ),
    train_cfg=dict(rpn_proposal=dict(nms_pre=1500, max_per_img=384), rcnn=None),
    # At the paper's 0.1, ships moored side by side suppress each other.
    test_cfg=dict(rcnn=dict(nms=dict(iou_threshold=0.3), vote_iou=0.5)),
)
