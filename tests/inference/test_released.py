"""Models that earlier releases wrote, and what those releases found with them."""

import json
from pathlib import Path

import numpy as np
import pytest

from rs_plugins import api
from rs_plugins.scoring.folders import score_folder

RELEASED = Path(__file__).with_name("released")
SCENE, LABELS = RELEASED / "scene.png", RELEASED / "scene.txt"


def rows(path):
    table = np.loadtxt(path, usecols=range(1, 10), ndmin=2)
    return table[np.argsort(table[:, 1])]


def assert_as_released(model, release, out):
    api.predict(model, SCENE, out, min_score=0.3)
    for path in (RELEASED / release / "found").iterdir():
        before, now = rows(path), rows(out / path.name)
        assert now[:, 0] == pytest.approx(before[:, 0], abs=1e-4)
        assert now[:, 1:] == pytest.approx(before[:, 1:], abs=0.011)


@pytest.mark.parametrize("release", ["boxes_v1", "boxes_v2", "points_v2"])
@pytest.mark.parametrize("exported", [False, True])
def test_a_model_pth_gives_the_same_detections(release, exported, tmp_path):
    model = RELEASED / release / "model.pth"
    if exported:
        api.export(model, model := tmp_path / "model.onnx")
    assert_as_released(model, release, tmp_path)
    if release != "points_v2":
        assert score_folder(tmp_path, LABELS).mean_ap == pytest.approx(1)


@pytest.mark.parametrize("release", ["boxes_v2", "points_v2"])
def test_an_onnx_file_gives_the_same_detections(release, tmp_path):
    assert_as_released(RELEASED / release / "model.onnx", release, tmp_path)


@pytest.mark.parametrize("name", ["model.pth", "model.onnx"])
def test_a_model_of_points_still_gives_points(name, tmp_path):
    api.predict(RELEASED / "points_v2" / name, SCENE, tmp_path, format="labelme")
    shapes = json.loads((tmp_path / "scene.json").read_text())["shapes"]
    assert [each["shape_type"] for each in shapes] == ["point"] * 7


def test_version_1_is_fine_tuned_by_todays_config(tiny_data, tmp_path):
    old, options = RELEASED / "boxes_v1/model.pth", {"optim_wrapper.optimizer.lr": 0}
    api.train("ape_demo.py", tiny_data, tmp_path, start_from=old, steps=1, options=options)
    before, after = map(api.load_model, (old, tmp_path / "model.pth"))
    assert after.card.model == before.card.model
    api.predict(after, SCENE, tmp_path / "found")
    assert score_folder(tmp_path / "found", LABELS).mean_ap > 0.9
