# The paper's recipe with the continuous form of the loss, which did better in our comparison.
_base_ = "rfl_r50_fpn_180k_xview.py"

model = dict(roi_head=dict(bbox_head=dict(loss_cls=dict(continuous=True))))
