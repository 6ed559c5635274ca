_base_ = "rfl_r50_fpn_180k_xview.py"

# With a threshold near 0, the continuous form is plain focal loss.
focal = dict(loss_cls=dict(threshold=1e-9, continuous=True))
model = dict(rpn_head=focal, roi_head=dict(bbox_head=focal))
