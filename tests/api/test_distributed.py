"""Two CPU processes on loopback."""

import json
import socket

import pytest
import torch

from rs_plugins import api
from rs_plugins.scoring.folders import score_folder
from tests.commands import run_command


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_they_train_validate_and_predict_as_one_would(trained, tiny_data, tmp_path):
    # One image of the five is blank, so in an epoch each process's batch is at times the only one
    # with objects. Five also do not divide between two.
    (tmp_path / "mine.py").write_text(
        "_base_ = 'rs_plugins::ape/ape_demo.py'\n"
        "train_dataloader = dict(batch_size=1, dataset=dict(background=None, max_repeats=1))\n"
        "train_cfg = dict(max_iters=6)\n"
        "param_scheduler = None\n"
        "optim_wrapper = dict(optimizer=dict(lr=1e-5))\n"
    )
    launch = ["--launcher", "pytorch", "--gpus", 2, "--port", free_port()]
    options = ["--data", tiny_data, "--work-dir", tmp_path, "--from", trained.model]
    finished = run_command("mim", "train", "rs_plugins", tmp_path / "mine.py", *launch, *options)
    assert finished.returncode == 0, finished.stderr[-3000:]
    assert torch.load(tmp_path / "iter_6.pth", weights_only=True)["meta"]["iter"] == 6

    launch = ["--nproc_per_node=2", "--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    command = [
        "predict",
        tmp_path / "model.pth",
        tiny_data / "val/images",
        "--out",
        tmp_path / "found",
    ]
    finished = run_command("torchrun", *launch, "-m", "rs_plugins", *command)
    assert finished.returncode == 0, finished.stderr[-3000:]

    alone = api.test(tmp_path / "mine.py", tmp_path / "model.pth", tiny_data)
    together = json.loads((tmp_path / "metrics.json").read_text())
    assert alone.mean_ap > 0.8 and together["AP"] == pytest.approx(alone.ap)
    assert together["interval"]["mAP"] == pytest.approx(alone.intervals["mAP"], abs=1e-3)
    assert score_folder(tmp_path / "found", tiny_data).ap == pytest.approx(alone.ap)
