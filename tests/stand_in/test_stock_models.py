"""Stock models where mmcv has no compiled extension."""

import math
import sys
from pathlib import Path

import mmrotate
import pytest
import torch

from rs_plugins import api, stand_in
from rs_plugins.datasets.synthetic import write_dataset
from rs_plugins.engine.configs import nested_dicts
from rs_plugins.errors import InstallError
from tests import stock
from tests.commands import run_command

pytestmark = pytest.mark.skipif(not stand_in.in_use(), reason="mmcv is compiled")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    write_dataset(root := tmp_path_factory.mktemp("data"), train=4, val=1, size=160, seed=4)
    return root


def small(folder, base):
    config = stock.small_config(folder, base, "custom_hooks = []")
    config.train_dataloader.update(num_workers=0, persistent_workers=False, batch_size=2)
    for part in nested_dicts([config[f"{each}_dataloader"] for each in ("train", "val", "test")]):
        if "scale" in part:
            part["scale"] = (192, 192)
        if "size" in part:
            part["size"] = (192, 192)
    return config


@pytest.mark.parametrize("name", stock.RUNNING)
def test_each_takes_a_step_and_predicts(name, data, tmp_path):
    config = small(tmp_path, stock.RUNNING[name])
    for part in nested_dicts(config.model):
        if "score_thr" in part:
            part["score_thr"] = 1e-3
    config.dump(tmp_path / "small.py")
    assert math.isfinite(api.train(tmp_path / "small.py", data, tmp_path / "run", steps=2).mean_ap)
    found = api.load_model(tmp_path / "run/model.pth").detect(data / "val/images/val000.png")
    assert len(found) and found.areas.max() > 0


def test_an_op_that_we_lack_names_the_remedy():
    from mmcv.ops import convex_iou

    with pytest.raises(InstallError, match=r"convex_iou.*onedl-mmcv"):
        convex_iou(torch.zeros(1, 18), torch.zeros(1, 8))


def test_mmrotates_own_script_trains(data, tmp_path):
    config = small(tmp_path, stock.ORIENTED_RCNN)
    config.custom_imports = None
    config.train_dataloader.dataset.update(
        data_root=str(data), ann_file="train/labelTxt", data_prefix=dict(img_path="train/images")
    )
    config.train_dataloader.dataset.metainfo = dict(classes=("plane", "ship", "truck"))
    config.update(val_cfg=None, val_dataloader=None, val_evaluator=None)
    config.train_cfg.max_epochs = 1
    config.dump(tmp_path / "small.py")
    script = Path(mmrotate.__file__).parent / ".mim/tools/train.py"
    command = sys.executable, script, tmp_path / "small.py", "--work-dir", tmp_path
    finished = run_command(*command, CUDA_VISIBLE_DEVICES="")
    assert finished.returncode == 0, finished.stderr[-3000:]
    assert (tmp_path / "epoch_1.pth").exists()


def test_losses_of_areas_stay_finite_in_float16():
    probe = """
import torch, rs_plugins.accelerate
from mmrotate.models import GDLoss, KFLoss, RotatedIoULoss
found = torch.tensor([[400.0, 400, 600, 300, 0.3]]).half().requires_grad_()
wanted = torch.tensor([[410.0, 390, 560, 330, 0.2]]).half()
decoded = dict(pred_decode=found, targets_decode=wanted)
for loss, extra in ((KFLoss(), decoded), (GDLoss("kld"), {}), (GDLoss("gwd"), {}),
                    (RotatedIoULoss(), {})):
    value, exact = loss(found, wanted, **extra), loss(found.float(), wanted.float(), **extra)
    assert value == exact and torch.autograd.grad(value, found)[0].isfinite().all(), loss
"""
    finished = run_command(sys.executable, "-c", probe)
    assert finished.returncode == 0, finished.stderr[-3000:]
