# Detecting points: rs-plugins train configs/fast/points_quick.py --data DIR
# The fast detector is trained on a square round each point, and predicts the squares' centres.
_base_ = "fast_quick.py"

task = "points"
# A point does not say where its object ends, so copy-paste is removed.
del _base_.train_dataloader.dataset.pipeline[2]
# Resampling blurs the texture that tells one tree crown from the next.
_base_.train_dataloader.dataset.pipeline[1].update(any_angle_prob=0, zoom_prob=0.2)
# Trees change with the season and the camera, more than made things do.
_base_.train_dataloader.dataset.pipeline[2].update(prob=0.8)
model = dict(test_cfg=dict(nms=dict(iou_threshold=0.15)))
train_cfg = dict(max_iters=5000)
val_evaluator = test_evaluator = dict(type="PointMetric")
