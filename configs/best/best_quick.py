# The most accurate detector for two CPU cores: rs-plugins train best_quick.py --data DIR
_base_ = "../ape/ape_quick.py"

train_cfg = dict(max_iters=6000, val_interval=6000)
