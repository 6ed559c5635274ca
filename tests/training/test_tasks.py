"""The config declares the task. Neither the metric nor the labels decide it."""

from pathlib import Path

import pytest

from rs_plugins import api
from rs_plugins.engine import configs
from rs_plugins.errors import InputError
from rs_plugins.formats.labels.record import LabelKind
from rs_plugins.training.config import engine_config
from rs_plugins.training.settings import read_config
from tests import stock
from tests.inference.test_released import RELEASED
from tests.plans import plan_for

NO_DOWNLOAD = {"model.backbone.init_cfg": None}


@pytest.mark.parametrize(
    ("config", "options", "kind", "side"),
    [
        ("fast_quick.py", {"val_evaluator.type": "PointMetric"}, "boxes", None),
        ("fast_quick.py", {"task": "points", "val_evaluator.type": "PointMetric"}, "points", 20),
        ("points_quick.py", {}, "points", 20),
        ("aspdnet_quick.py", {}, "density", None),
    ],
)
def test_only_the_task_turns_boxes_into_squares(tiny_data, config, options, kind, side):
    plan = plan_for(read_config(config, options), tiny_data)
    (view,) = configs.parts_in(engine_config(plan, Path()).train_dataloader, "RandomView")
    assert (plan.card.kind, view.get("point_side")) == (kind, side)
    assert plan.dataset.label_kind is LabelKind.ORIENTED


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"task": "density"}, "does not suit this network"),
        ({"task": "points"}, "cannot score the task 'points'"),
        ({"val_evaluator.type": "CountMetric"}, "cannot score the task 'boxes'"),
    ],
)
def test_a_task_that_does_not_fit_is_refused(tiny_data, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        api.train("fast_quick.py", tiny_data, tmp_path, steps=1, options=NO_DOWNLOAD | options)
    assert not list(tmp_path.glob("*.pth"))


def test_review_matches_points_as_training_did(tiny_data, tmp_path):
    options = {"optim_wrapper.optimizer.lr": 0, "val_evaluator.distance": 0.4}
    start = RELEASED / "points_v2/model.pth"
    network = {"model": dict(api.load_model(start).card.model, _delete_=True)}
    trained = api.train(
        "points_quick.py", tiny_data, tmp_path, start_from=start, steps=1, options=options | network
    )
    review = api.review(tmp_path / "model.pth", tiny_data)
    report = api.test(tmp_path / "model.pth", data=tiny_data)
    assert report.ap == trained.ap and 0.1 < report.total["recall"] < 0.9
    assert review.totals["found"] == report.tally.hits.sum()


def test_every_nested_dataset_and_pipeline_is_converted(tiny_data, tmp_path):
    config = stock.small_config(tmp_path, stock.RETINANET)
    first = config.train_dataloader.dataset
    shorter = dict(first, pipeline=[*first.pipeline[:3], first.pipeline[-1]])
    members = [
        first,
        dict(first, ann_file="other/"),
        dict(type="RepeatDataset", times=2, dataset=shorter),
    ]
    config.train_dataloader.dataset = dict(type="ConcatDataset", datasets=members)
    config.custom_hooks = [dict(type="PipelineSwitchHook", switch_pipeline=shorter["pipeline"])]
    written = engine_config(plan_for(config, tiny_data), Path())
    datasets = configs.datasets_in(written.train_dataloader)
    assert [(it.type, it.data_root) for it in datasets] == [("SceneDataset", str(tiny_data))] * 2
    pipelines = [*(each.pipeline for each in datasets), written.custom_hooks[0].switch_pipeline]
    assert [each[0]["type"] for each in pipelines] == ["LoadScene"] * 3
