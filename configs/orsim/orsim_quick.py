# No GPU and no pretrained weights:
# rs-plugins train configs/orsim/orsim_quick.py --data DIR --cfg-options classes=airplane
_base_ = "orsim_nwpu.py"

classes = None
model = dict(window=56, object_size=44, rings=3, half_width=6, trees=1024)
boosting = dict(rounds=(32, 128, 256), any_angle=True, tiles_a_round=90)
