"""Models that earlier releases wrote, and what those releases found with them."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from rs_plugins import api
from rs_plugins.datasets.reading import read_scenes
from rs_plugins.scoring.folders import score_folder
from tests.commands import run_command
from tests.layouts import write_files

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


def test_a_model_of_boxes_is_scored_by_centres_on_point_labels(tmp_path):
    """Its config's metric matches by IoU, which is 0 with any point."""
    (scene,) = read_scenes(LABELS)
    points = zip(scene.labels.objects.centres, scene.labels.names, strict=True)
    rows = "".join(f"{x},{y},{name}\n" for (x, y), name in points)
    write_files(tmp_path, {"a.csv": f"x,y,class\n{rows}", "a.png": scene.image.read_bytes()})
    assert api.test("fast_quick.py", RELEASED / "boxes_v2/model.pth", tmp_path).total["F1"] == 1


def test_a_signal_is_still_handled_once_exported_models_are_freed():
    program = f"""
import gc, signal
from rs_plugins import api
models = [api.load_model({str(RELEASED / "boxes_v2/model.onnx")!r}) for _ in range(2)]
while models:
    del models[0]
    gc.collect()
signal.signal(signal.SIGINT, lambda *_: print("handled"))
signal.raise_signal(signal.SIGINT)
"""
    assert run_command(sys.executable, "-c", program).stdout == "handled\n"


def test_a_model_is_tested_with_its_own_network_whatever_the_config(tmp_path):
    write_files(tmp_path, {each.name: each.read_bytes() for each in (SCENE, LABELS)})
    model = RELEASED / "boxes_v1/model.pth"
    assert api.test("ape_demo.py", model, tmp_path).ap == api.test(model, data=tmp_path).ap


def test_an_exported_model_is_tested_without_torch_and_reports_to_no_one(tmp_path):
    write_files(tmp_path / "data", {each.name: each.read_bytes() for each in (SCENE, LABELS)})
    program = """
import os, sys
sys.modules["torch"] = sys.modules["openvino"] = None
del os.environ["ORT_DISABLE_TELEMETRY"], os.environ["HF_HUB_DISABLE_TELEMETRY"]
from rs_plugins.cli import main
main(sys.argv[1:])
import huggingface_hub.constants
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
assert huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY
"""
    words = "test", RELEASED / "boxes_v2/model.onnx", "--data", tmp_path / "data", "--json"
    done = run_command(sys.executable, "-c", program, *words, HOME=str(tmp_path / "home"))
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout).items() >= dict(objects=7, precision=1, recall=1, F1=1).items()
    assert not (tmp_path / "home").exists()
