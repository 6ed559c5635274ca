"""Kills, Ctrl-C, a full disk and a diverging loss lose no work and leave nothing half written."""

import multiprocessing
import os
import random
import signal
import time
from unittest import mock

import numpy as np
import pytest
import torch
from mmengine.model import BaseModel

from rs_plugins import api
from rs_plugins.errors import InputError
from rs_plugins.imagery.scene import read_image
from tests.commands import call
from tests.layouts import write_geotiff
from tests.traps import Touch, disk_full_after


def settings(steps):
    return {
        "train_cfg.max_iters": steps,
        "param_scheduler": None,
        "train_dataloader.batch_size": 1,
        "model.test_cfg.rpn.max_per_img": 5,
        "default_hooks.checkpoint": dict(interval=1, max_keep_ckpts=1),
    }


def train(data, folder, steps, **options):
    return api.train("ape_demo", data, folder, options=settings(steps), **options)


def train_until_stopped(data, folder):
    # A background job inherits a Ctrl-C that is ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    train(data, folder, 500, resume=True)


def saved_steps(folder):
    """Each checkpoint's, by what its optimiser counted. A half-written one would not open."""
    states = (torch.load(path, weights_only=True)["optimizer"] for path in folder.glob("iter_*"))
    return sorted(int(each["state"][0]["step"]) for each in states)


def test_resume_goes_on_after_any_kill(tiny_data, tmp_path):
    # A server that has imported the stack starts each run at once.
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload([__name__, "mmrotate.models"])
    chance, reached = random.Random(0), 0
    for moment in ["any", "writing", "any", "writing", "Ctrl-C"]:
        run = processes.Process(target=train_until_stopped, args=(tiny_data, tmp_path))
        run.start()
        while not any(int(path.stem[5:]) > reached for path in tmp_path.glob("iter_*")):
            assert run.is_alive()
            time.sleep(0.01)
        time.sleep(chance.uniform(0, 0.3))
        while moment == "writing" and not any(tmp_path.glob(".partial*")):
            assert run.is_alive()
        os.kill(run.pid, signal.SIGINT if moment == "Ctrl-C" else signal.SIGKILL)
        run.join()
        assert saved_steps(tmp_path)[-1] > reached and not (tmp_path / "model.pth").exists()
        reached = saved_steps(tmp_path)[-1]

    # As a kill leaves it, in the instant that MMEngine rewrites it.
    (tmp_path / "last_checkpoint").write_text("")
    train(tiny_data, tmp_path, reached + 1, resume=True)
    assert saved_steps(tmp_path)[-2:] == [reached, reached + 1]
    assert not list(tmp_path.glob(".partial*"))
    (tmp_path / "model.pth").unlink()
    train(tiny_data, tmp_path, reached + 1, resume=True)
    assert api.load_model(tmp_path / "model.pth").classes == ["plane", "ship", "truck"]


def test_a_full_disk_keeps_the_last_checkpoint(tiny_data, tmp_path):
    train(tiny_data, tmp_path, 2)
    model = (tmp_path / "model.pth").read_bytes()
    with disk_full_after(len(model)), pytest.raises(OSError, match="is full"):
        train(tiny_data, tmp_path, 4, resume=True)
    assert saved_steps(tmp_path) == [2] and (tmp_path / "model.pth").read_bytes() == model


@pytest.mark.parametrize(
    "words",
    [["predict", "--min-score", 0, "--format", name] for name in ("dota", "geojson", "gpkg", "csv")]
    + [["predict", "--draw"], ["count"], ["count", "--draw"]],
    ids=lambda words: f"{words[0]} {words[-1]}",
)
def test_a_full_disk_leaves_no_short_output(trained, tiny_data, tmp_path, words, capsys):
    pixels = np.tile(read_image(tiny_data / "val/images/val000.png"), (2, 2, 1))
    command = [words[0], trained.model, write_geotiff(tmp_path / "a.tif", pixels), *words[1:]]

    def outputs(folder):
        files = [path for path in folder.rglob("*") if path.is_file()]
        return {
            str(each.relative_to(folder)): each.stat().st_size
            for each in files
            if ".unfinished" not in each.parts
        }

    assert call(*command, "--out", tmp_path / "whole") == 0
    whole = outputs(tmp_path / "whole")
    with disk_full_after(max(whole.values()) - 20):
        assert call(*command, "--out", tmp_path / "cut") == 1
    assert outputs(tmp_path / "cut").items() < whole.items()
    assert "not a readable image" not in capsys.readouterr().err


def test_a_diverged_run_names_its_batch_and_keeps_the_last_good_model(
    tiny_data, tmp_path, monkeypatch
):
    parse, factors = BaseModel.parse_losses, iter([1, 1, float("nan")])

    def spoilt(model, losses):
        return parse(model, dict(loss=parse(model, losses)[0] * next(factors)))

    monkeypatch.setattr(BaseModel, "parse_losses", spoilt)
    with pytest.raises(InputError, match=r"nan at step 3, on .*images/\w+\.png\..*iter_2\.pth"):
        train(tiny_data, tmp_path, 5)
    weights = torch.load(tmp_path / "iter_2.pth", weights_only=True)["state_dict"]
    assert saved_steps(tmp_path) == [1, 2] and all(
        each.isfinite().all() for each in weights.values()
    )


def test_a_moved_run_resumes_and_is_not_overwritten(tiny_data, tmp_path):
    train(tiny_data, tmp_path / "a", 2)
    moved = (tmp_path / "a").rename(tmp_path / "b")
    with pytest.raises(InputError, match="Pass --resume"):
        train(tiny_data, moved, 2)
    before = (moved / "iter_2.pth").stat().st_mtime_ns
    train(tiny_data, moved, 3, resume=True)
    assert saved_steps(moved) == [2, 3] and (moved / "iter_2.pth").stat().st_mtime_ns == before


def test_an_overwritten_run_is_never_resumed(tiny_data, tmp_path, monkeypatch):
    train(tiny_data, tmp_path, 1)
    monkeypatch.setattr(BaseModel, "train_step", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        train(tiny_data, tmp_path, 5, overwrite=True)
    with pytest.raises(InputError, match="nothing to resume"):
        train(tiny_data, tmp_path, 5, resume=True)


def test_pretrained_weights_run_no_code(tiny_data, tmp_path):
    torch.save(dict(state_dict=Touch(tmp_path / "marker")), tmp_path / "imagenet.pth")
    init = dict(_delete_=True, type="Pretrained", checkpoint=str(tmp_path / "imagenet.pth"))
    with pytest.raises(InputError, match="more than tensors"):
        api.train(
            "ape_demo", tiny_data, tmp_path / "run", options={"model.backbone.init_cfg": init}
        )
    assert not (tmp_path / "marker").exists()
