_base_ = "rfl_r50_fpn_180k_xview.py"

plain = dict(loss_cls=dict(gamma=0))
model = dict(rpn_head=plain, roi_head=dict(bbox_head=plain))
