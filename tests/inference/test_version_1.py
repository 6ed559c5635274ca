"""A model that the first release wrote, and what that release found with it."""

from pathlib import Path

import numpy as np
import pytest

from rs_plugins import api
from rs_plugins.scoring.folders import score_folder

STORED = Path(__file__).with_name("version_1")


def rows(path):
    table = np.loadtxt(path, usecols=range(1, 10), ndmin=2)
    return table[np.argsort(table[:, 1])]


@pytest.mark.parametrize("exported", [False, True])
def test_it_gives_the_same_detections(tmp_path, exported):
    model = STORED / "model.pth"
    if exported:
        pytest.importorskip("onnx")
        api.export(model, model := tmp_path / "model.onnx")
    api.predict(model, STORED / "scene.png", tmp_path, min_score=0.3)
    for path in (STORED / "found").iterdir():
        before, now = rows(path), rows(tmp_path / path.name)
        assert now[:, 0] == pytest.approx(before[:, 0], abs=1e-4)
        assert now[:, 1:] == pytest.approx(before[:, 1:], abs=0.011)
    assert score_folder(tmp_path, STORED / "scene.txt").mean_ap == pytest.approx(1)


def test_it_is_fine_tuned_by_todays_config(tiny_data, tmp_path):
    options = {"optim_wrapper.optimizer.lr": 0}
    api.train(
        "ape_demo.py",
        tiny_data,
        tmp_path,
        start_from=STORED / "model.pth",
        steps=1,
        options=options,
    )
    before, after = (api.load_model(each / "model.pth") for each in (STORED, tmp_path))
    assert after.card.model == before.card.model
    api.predict(after, STORED / "scene.png", tmp_path / "found")
    assert score_folder(tmp_path / "found", STORED / "scene.txt").mean_ap > 0.9
