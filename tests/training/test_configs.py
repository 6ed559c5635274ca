import shutil
import sys
from pathlib import Path

import mmrotate
import pytest
import timm
import torch
from mmengine.registry import MODELS

from rs_plugins.datasets.synthetic import write_dataset
from rs_plugins.engine import configs
from rs_plugins.engine.configs import packaged_configs
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.formats.labels.dota import CLASSES
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.shapes import box_corners
from rs_plugins.inference.tasks.base import choose_scale
from rs_plugins.training.config import evaluator_of
from rs_plugins.training.data import training_data
from rs_plugins.training.settings import read_config
from tests import stock
from tests.commands import run_command
from tests.plans import planned


def test_a_stock_config_still_learns_from_difficult_objects(tiny_data, tmp_path):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    (data / "train/labelTxt/blank.txt").write_text("0 0 9 0 9 9 0 9 ship 1")
    config = stock.small_config(tmp_path, stock.ORIENTED_RCNN)
    sample = planned(config, data)[1].get_data_info(0)
    assert sample["img_id"] == "blank"
    assert [each["ignore_flag"] for each in sample["instances"]] == [0]


@pytest.mark.parametrize(
    ("sides", "expected"),
    [
        ([(40, 12)], (1, 224)),
        ([(448, 200), (60, 30)], (0.5, 224)),
        ([(448, 200), (20, 8)], (0.75, 320)),
        ([(900, 400), (12, 6)], (1, 384)),
        ([(5, 2.5)], (2, 224)),
    ],
    ids=["as it is", "shrunk", "as far as the small allow", "tiled", "enlarged"],
)
def test_the_objects_choose_the_scale(sides, expected):
    objects = Objects.of([box_corners(0, 0, *each, 0) for each in sides], range(len(sides)))
    assert choose_scale(objects, 224) == expected


def test_the_competition_recipe_has_its_sixteen_classes_and_three_scales():
    config = read_config(configs.packaged_configs() / "ape/ape_x101_pafpn_ms_18e_dota15.py")
    assert (
        configs.classes_in(configs.dataset_of(config, "train"))
        == configs.classes_in(configs.dataset_of(config, "val"))
        == list(CLASSES["dota-v1.5"])
    )
    assert len(configs.dataset_of(config, "train").scales) == 3
    with torch.device("meta"):
        backbone = MODELS.build(config.model.backbone)
        published = timm.create_model("resnext101_32x4d").state_dict()
    assert all(published[name].shape == each.shape for name, each in backbone.state_dict().items())


@pytest.mark.parametrize("config", ["fast/fast_quick.py", "rfl/rfl_quick.py"])
def test_mmrotates_browser_draws_our_training_views(config, tmp_path):
    write_dataset(tmp_path / "data", train=3, val=1, size=160)
    script = Path(mmrotate.__file__).parent / ".mim/tools/analysis_tools/browse_dataset.py"
    options = "--cfg-options", f"train_dataloader.dataset.data_root={tmp_path / 'data/train'}"
    command = script, packaged_configs() / config, "--not-show", "--output-dir", tmp_path / "seen"
    finished = run_command(sys.executable, *command, *options)
    assert finished.returncode == 0, finished.stderr[-3000:]
    assert len(list(tmp_path.glob("seen/*.png"))) == 3


def test_a_step_is_removed_inside_wrappers_too():
    flip, colour = dict(type="RandomFlip"), dict(type="mmdet.YOLOXHSVRandomAug")
    steps = [colour, dict(transforms=colour), dict(transforms=[[flip, colour], [colour]])]
    assert configs.without_steps(steps, "YOLOXHSVRandomAug") == [
        dict(transforms=[]),
        dict(transforms=[[flip], []]),
    ]


def test_our_metric_is_found_in_a_list():
    ours = dict(type="PointMetric", distance=2)
    config = read_config("points_quick.py", dict(val_evaluator=[dict(type="DOTAMetric"), ours]))
    assert evaluator_of(config, "val") == ours


def test_a_val_of_several_datasets_is_not_cut_to_the_first(tiny_data):
    config = read_config("ape_demo.py", {"train_dataloader.dataset.data_root": str(tiny_data)})
    members = [dict(type="SceneDataset", data_root=str(tiny_data / it)) for it in ("train", "val")]
    config.val_dataloader.dataset = dict(type="ConcatDataset", datasets=members)
    with pytest.raises(InputError, match="several datasets"):
        training_data(config, None, None, False, Findings())
