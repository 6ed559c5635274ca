import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from tests.commands import run_command


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Tests that share a costly fixture go to the same worker."""
    if config.pluginmanager.hasplugin("xdist"):
        together = {item.path for item in items if "trained" in item.fixturenames}
        for item in items:
            group = (
                "trained" if item.path in together else f"{item.path.parent.name}-{item.path.stem}"
            )
            item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(0)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["RS_PLUGINS_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    """The folder of public data and exact answers, which is no part of the project."""
    folder = Path(os.environ.get("RS_PLUGINS_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "cases").is_dir():
        pytest.skip("set RS_PLUGINS_SHARED to run the tests on real data")
    return folder


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    """Four generated scenes, used for `train` and for `val`, and one that shows nothing."""
    # Imported here because the op tests run where there is only torch.
    import numpy as np

    from rs_plugins.formats.drawing import write_png
    from rs_plugins.scenes.synthetic import write_dataset

    root = tmp_path_factory.mktemp("data") / "données 1"
    write_dataset(root, train=4, val=0, size=160, seed=3)
    write_png(root / "train/images/blank.png", np.full((90, 130, 3), 70, np.uint8))
    (root / "train/labelTxt/blank.txt").touch()
    for labels in root.glob("train/labelTxt/*"):
        labels.write_text(f"imagesource:none\r\ngsd:0.5\r\n{labels.read_text()}")
    shutil.copytree(root / "train", root / "val", dirs_exist_ok=True)
    return root


@pytest.fixture(scope="session")
def trained(tiny_data, tmp_path_factory):
    """A work folder left by `mim train`, and what that printed."""
    folder = tmp_path_factory.mktemp("run")
    config = Path(__file__).parents[1] / "configs/ape/ape_demo.py"
    options = [
        "--data",
        tiny_data,
        "--work-dir",
        folder,
        "--cfg-options",
        "train_cfg.max_iters=350",
    ]
    finished = run_command("mim", "train", "rs_plugins", config, *options)
    assert finished.returncode == 0, finished.stderr[-3000:]
    return SimpleNamespace(
        folder=folder, model=folder / "model.pth", config=config, stdout=finished.stdout
    )
