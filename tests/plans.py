"""A config as `train` would hand it to MMEngine."""

from pathlib import Path

from mmengine.registry import DATASETS, DefaultScope

from rs_plugins.engine.configs import dataset_of
from rs_plugins.files.findings import Findings
from rs_plugins.training.config import engine_config
from rs_plugins.training.data import training_data
from rs_plugins.training.plan import make_plan


def plan_for(settings, data, **options):
    dataset = training_data(settings, data, None, False, Findings())
    return make_plan(settings, dataset, from_labels=True, **options)


def planned(settings, data, **options):
    """The config, and its training dataset."""
    plan = plan_for(settings, data, **options)
    config = engine_config(plan, Path("unused"))
    with DefaultScope.overwrite_default_scope(config.default_scope):
        return config, DATASETS.build(dict(dataset_of(config, "train"), source=plan.dataset))
