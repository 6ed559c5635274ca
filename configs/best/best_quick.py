# The most accurate detector for two CPU cores: rs-plugins train best_quick.py --data DIR
_base_ = "../ape/ape_quick.py"

model = dict(roi_head=dict(refine_angle=True, jittered=6))
