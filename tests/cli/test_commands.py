import json
import shutil
import sys

import pytest

from rs_plugins.api import stack
from rs_plugins.imagery.scene import read_image
from rs_plugins.scoring.folders import score_folder
from tests.commands import call, run_command

CLASSES = ["plane", "ship", "truck"]


def metrics(trained):
    return json.loads((trained.folder / "metrics.json").read_text())


def test_mim_train_learns_a_tiny_set(trained):
    assert metrics(trained)["mAP"] > 0.8
    rows = {
        line.split()[0]: line.split()[1:] for line in trained.stdout.splitlines() if line.strip()
    }
    assert rows["mAP"] == [f"{metrics(trained)['mAP']:.4f}"]
    assert rows["ship"][2:] == [
        f"{value:.3f}" for value in metrics(trained)["best_f1"]["ship"].values()
    ]
    assert read_image(trained.folder / "training.png").std() > 10


def test_mim_test_repeats_the_score(trained, tiny_data):
    finished = run_command(
        "mim",
        "test",
        "rs_plugins",
        trained.config,
        "--checkpoint",
        trained.model,
        "--data",
        tiny_data,
        "--json",
    )
    (line,) = (each for each in finished.stdout.splitlines() if each.startswith("{"))
    assert json.loads(line)["AP"] == metrics(trained)["AP"]
    assert "thresholds were fitted to 5 of these 5 images" in line


def test_predict_writes_what_validation_scored(trained, tiny_data, tmp_path):
    shutil.copy(trained.model, tmp_path)
    command = [
        "rs-plugins",
        "predict",
        tmp_path / "model.pth",
        tiny_data / "val/images",
        "--out",
        tmp_path / "out",
        "--draw",
    ]
    finished = run_command(*command, HF_HUB_OFFLINE="1")
    lines = sum(len(path.read_text().splitlines()) for path in tmp_path.glob("out/Task1_*"))
    assert finished.stdout == f"{lines} detections in 5 images: {tmp_path / 'out'}\n"
    assert score_folder(tmp_path / "out", tiny_data).ap == metrics(trained)["AP"]
    changed = read_image(tmp_path / "out/pictures/val000.png") != read_image(
        tiny_data / "val/images/val000.png"
    )
    assert 0.01 < changed.mean() < 0.4


def test_predict_replaces_nothing_unasked(trained, tiny_data, tmp_path, capsys):
    (tmp_path / "Task1_old.txt").write_text("mine")
    command = ["predict", trained.model, tiny_data / "val/images", "--out", tmp_path]
    assert call(*command) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert call(*command, "--overwrite", "--min-score", "1") == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        f"Task1_{name}.txt" for name in CLASSES
    ]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["train", "nowhere.py"], "does not exist"),
        (["train", "CONFIG"], "Pass --data"),
        (["train", "CONFIG", "--data", "."], "no label files"),
        (["train", "CONFIG", "--cfg-options", "lr"], "KEY=VALUE"),
        (["test", "CONFIG", "nowhere.pth"], "not a file"),
    ],
)
def test_bad_input_gets_one_message(trained, words, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert call(*(trained.config if word == "CONFIG" else word for word in words)) == 1
    output = capsys.readouterr()
    assert not output.out
    assert cause in output.err.splitlines()[-1]


def test_env_reports_versions_width_and_devices(capsys):
    assert call("env") == 0
    output = capsys.readouterr().out
    assert all(word in output for word in ("torch ", "mmrotate ", " bits", "device in use"))


def test_env_names_a_missing_package(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "mmcv", None)
    assert call("env") == 1
    assert "mmcv is not installed. Run `make install`" in capsys.readouterr().err


def test_env_names_a_broken_package(monkeypatch, capsys):
    def failing_import(name):
        if name == "mmcv.ops":
            raise ImportError("_ext.so: undefined symbol: _ZN2at4_ops")

    monkeypatch.setattr(stack, "import_quietly", failing_import)
    assert call("env") == 1
    assert "compiled for another version of torch" in capsys.readouterr().err
