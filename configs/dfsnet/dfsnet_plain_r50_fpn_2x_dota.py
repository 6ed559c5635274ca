# Ablation: a plain convolution between the stages.
_base_ = "dfsnet_r50_fpn_2x_dota.py"

_base_.model.bbox_head_refine[0].frm_cfg.update(type="DFSLayer", aligned=False, deformable=False)
