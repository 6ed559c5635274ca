import json
import shutil
import sys

import numpy as np
import pytest

from rs_plugins.cli import main, stack
from rs_plugins.formats.images import read_image
from rs_plugins.formats.layout import read_split
from rs_plugins.formats.objects import Objects
from rs_plugins.scoring.dota import score
from tests.commands import run_command

CLASSES = ["plane", "ship", "truck"]


def call(*words):
    return main(list(map(str, words)))


def metrics(trained):
    return json.loads((trained.folder / "metrics.json").read_text())


def test_mim_train_learns_a_tiny_set(trained):
    assert metrics(trained)["mAP"] > 0.8
    assert f"mAP    {metrics(trained)['mAP']:.4f}" in trained.stdout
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
    assert json.dumps(metrics(trained)) in finished.stdout.splitlines()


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
    rows = [
        (line.split()[0], [label, *map(float, line.split()[1:])])
        for label, name in enumerate(CLASSES)
        for line in (tmp_path / f"out/Task1_{name}.txt").read_text().splitlines()
    ]
    assert finished.stdout == f"{len(rows)} detections in 5 images: {tmp_path / 'out'}\n"
    images = []
    for scene in read_split(tiny_data / "val"):
        table = np.array([row for name, row in rows if name == scene.name]).reshape(-1, 10)
        images.append((Objects.of(table[:, 2:], table[:, 0], table[:, 1]), scene.objects(CLASSES)))
    assert score(images, CLASSES).ap == pytest.approx(metrics(trained)["AP"])
    changed = read_image(tmp_path / "out/pictures/train000.png") != read_image(
        tiny_data / "val/images/train000.png"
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


def test_a_bad_image_leaves_no_half_result(trained, tiny_data, tmp_path, capsys):
    (tmp_path / "z.png").write_text("text")
    assert (
        call(
            "predict",
            trained.model,
            tiny_data / "val/images",
            tmp_path / "z.png",
            "--out",
            tmp_path / "out",
            "--draw",
        )
        == 1
    )
    assert "z.png is not a readable image" in capsys.readouterr().err
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["train", "nowhere.py"], "does not exist"),
        (["train", "CONFIG"], "Pass --data"),
        (["train", "CONFIG", "--data", "."], "no train/ folder"),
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

    monkeypatch.setattr(stack, "import_module", failing_import)
    assert call("env") == 1
    assert "compiled for another version of torch" in capsys.readouterr().err
