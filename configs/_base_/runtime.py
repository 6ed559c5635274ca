custom_imports = dict(imports=["rs_plugins"])
default_scope = "mmrotate"

val_cfg = dict(type="SceneLoop")
test_cfg = dict(type="SceneLoop", phase="test")
val_evaluator = dict(type="SceneMetric")
test_evaluator = val_evaluator

default_hooks = dict(
    logger=dict(type="LoggerHook", interval=50),
    checkpoint=dict(type="CheckpointHook", interval=1, max_keep_ckpts=2),
)
env_cfg = dict(
    mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0), dist_cfg=dict(backend="nccl")
)
randomness = dict(seed=0)
# For MMRotate's browse_dataset.py.
visualizer = dict(type="mmrotate.RotLocalVisualizer", name="visualizer")
