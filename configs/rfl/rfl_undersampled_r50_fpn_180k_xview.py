_base_ = "rfl_r50_fpn_180k_xview.py"

# The paper undersamples these two classes, and does not say by how much.
drop_prob = {"Small Car": 0.7, "Building": 0.7}
_base_.train_dataloader.dataset.pipeline.insert(
    2, dict(type="RandomUndersample", drop_prob=drop_prob)
)
