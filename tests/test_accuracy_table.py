import json
import sys
from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from mmengine.registry import MODELS, DefaultScope

from rs_plugins import api
from rs_plugins.engine.configs import dataset_of
from rs_plugins.training.settings import read_config
from scripts.accuracy.run import Run
from tests.commands import run_command

TABLES = Path(__file__).parents[1] / "scripts/accuracy/tables"


@pytest.mark.parametrize("name", ["quick", "dota"])
def test_every_row_builds_and_stock_rows_are_taught_as_ours(name, tmp_path):
    table = TABLES / f"{name}.py"
    common = read_config(Config.fromfile(table).common)
    for title, row in Config.fromfile(table).rows.items():
        config = Run(table, title, tmp_path, 0, None, tmp_path).config()
        if row.base.startswith("mmrotate::"):
            del dataset_of(config, "train").pipeline[-2]
            assert config.train_dataloader.dataset == common.train_dataloader.dataset
            assert config.model.backbone == common.model.backbone
            assert config.optim_wrapper.optimizer.type == common.optim_wrapper.optimizer.type
        with torch.device("meta"), DefaultScope.overwrite_default_scope("mmrotate"):
            assert MODELS.build(config.model).with_neck


def test_the_table_is_written_and_finished_runs_are_kept(trained, tiny_data, tmp_path):
    (tmp_path / "table.py").write_text(
        "common = 'ape_demo.py'\n"
        f"options = {{'load_from': {str(trained.model)!r}, 'optim_wrapper.optimizer.lr': 1e-5}}\n"
        "demo = 'rs_plugins::ape/ape_demo.py'\n"
        "rows = {'A/B': dict(base=demo), 'C': dict(base=demo, only=['other'])}\n"
    )
    command = [sys.executable, "-m", "scripts.accuracy", tmp_path / "table.py"]
    command += ["--data", f"tiny={tiny_data}", "--out", tmp_path, "--threads", 1, "--seconds", 1]
    finished = run_command(*command, PYTHONPATH=str(TABLES.parents[2]))
    assert finished.returncode == 0, finished.stderr[-3000:]
    (result,) = tmp_path.glob("tiny/*/result.json")
    figures = json.loads(result.read_text())
    official = api.test(trained.config, result.with_name("model.pth"), tiny_data).mean_ap
    assert figures["mAP50"] == pytest.approx(official) and official >= figures["mAP75"] > 0
    assert figures["training"] >= 1 and figures["steps"] >= 1

    result.write_text(json.dumps(figures | dict(mAP50=0.1234)))
    assert run_command(*command, PYTHONPATH=str(TABLES.parents[2])).returncode == 0
    assert "| A/B | 0 | 0.123 |" in (tmp_path / "table.md").read_text()
