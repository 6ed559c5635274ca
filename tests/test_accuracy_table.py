import json
import math
import sys
from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from mmengine.registry import MODELS, DefaultScope

from rs_plugins import api
from rs_plugins.engine.configs import dataset_of
from scripts.accuracy.parts import DirectAngleCoder
from scripts.accuracy.run import Run
from tests.commands import run_command

TABLES = Path(__file__).parents[1] / "scripts/accuracy/tables"


@pytest.mark.parametrize("name", ["quick", "dota"])
def test_every_row_builds_and_differs_only_in_its_model_and_optimiser(name, tmp_path):
    table, shared = TABLES / f"{name}.py", []
    for row in Config.fromfile(table).rows:
        config = Run(table, row, tmp_path, 0, tmp_path).config()
        dataset = dataset_of(config, "train")
        dataset.pipeline = [step for step in dataset.pipeline if step["type"] != "ConvertBoxType"]
        backbone = config.model.backbone
        normalisation = config.model.data_preprocessor.mean
        schedule = config.train_dataloader, config.train_cfg, config.param_scheduler
        shared.append((backbone.depth, backbone.init_cfg, normalisation, *schedule))
        assert shared[-1] == shared[0], row
        with torch.device("meta"), DefaultScope.overwrite_default_scope("mmrotate"):
            assert MODELS.build(config.model).with_neck


def test_the_table_is_written_and_finished_runs_are_kept(trained, tiny_data, tmp_path):
    (tmp_path / "table.py").write_text(
        "common = 'ape_demo.py'\n"
        f"options = {{'train_cfg.max_iters': 2, 'load_from': {str(trained.model)!r},\n"
        "    'param_scheduler': None, 'optim_wrapper.optimizer.lr': 1e-5}\n"
        "demo = 'rs_plugins::ape/ape_demo.py'\n"
        "rows = {'A/B': dict(base=demo, proposals=True), 'C': dict(base=demo, only=['other'])}\n"
    )
    command = [sys.executable, "-m", "scripts.accuracy", tmp_path / "table.py"]
    command += ["--data", f"tiny={tiny_data}", "--out", tmp_path, "--threads", 1]
    finished = run_command(*command, PYTHONPATH=str(TABLES.parents[2]))
    assert finished.returncode == 0, finished.stderr[-3000:]
    (result,) = tmp_path.glob("tiny/*/result.json")
    figures = json.loads(result.read_text())
    official = api.test(trained.config, result.with_name("model.pth"), tiny_data).mean_ap
    assert figures["mAP50"] == pytest.approx(official) and official >= figures["mAP75"] > 0
    assert figures["RPN AP50"] > 0.5 and figures["training"] > 0

    result.write_text(json.dumps(figures | dict(mAP50=0.1234)))
    assert run_command(*command, PYTHONPATH=str(TABLES.parents[2])).returncode == 0
    assert "| A/B | 0 | 0.123 |" in (tmp_path / "table.md").read_text()


def test_the_direct_angle_jumps_where_ape_does_not():
    angles = torch.tensor([[0.5], [math.pi / 2 - 0.01], [math.pi / 2 + 0.01]])
    codes = DirectAngleCoder().encode(angles, None)
    assert codes[:, 0].tolist() == pytest.approx([0.3183, 0.9936, -0.9936], abs=1e-4)
    assert DirectAngleCoder().decode(codes, True)[0].item() == pytest.approx(0.5)
