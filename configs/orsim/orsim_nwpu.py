# The paper's detector: an 80-pixel window, five rings 8 pixels wide, and 32 to 2048 trees.
custom_imports = dict(imports=["rs_plugins"])
default_scope = "mmdet"

# Each class gets a detector of its own. None means every class in the labels.
classes = "airplane"
model = dict(
    type="ORSIm", num_classes=1, window=80, object_size=60, rings=5, half_width=8, trees=2048
)
boosting = dict(rounds=(32, 128, 512), any_angle=False, tiles_a_round=400, max_negatives=10000)

train_dataloader = dict(dataset=dict(type="SceneDataset", data_root=None))
val_dataloader = dict(dataset=dict(type="SceneDataset", data_root=None, test_mode=True))
val_cfg = dict(type="SceneLoop", preprocessing=dict(tile_size=1536, tile_overlap=256))
val_evaluator = dict(type="SceneMetric", task=2)
randomness = dict(seed=0)
