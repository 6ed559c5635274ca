import os
import sys
from importlib import import_module, util
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.commands import run_command

# The core is also tested where there is none.
torch = util.find_spec("torch") and import_module("torch")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped case as a failure")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_configure(config):
    """Results are compared bit for bit and runs are forked, so only tests that ask use a GPU."""
    if torch and torch.cuda.is_available() and not os.environ.get("RS_PLUGINS_DEVICE"):
        os.environ["RS_PLUGINS_DEVICE"] = "cpu"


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
    if torch:
        torch.manual_seed(0)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(0)


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    os.environ["RS_PLUGINS_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("trusted"))


@pytest.fixture(scope="session")
def shared():
    """The folder of public data and exact answers, which is no part of the project."""
    folder = Path(os.environ.get("RS_PLUGINS_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "cases").is_dir():
        pytest.skip("set RS_PLUGINS_SHARED to run the tests on real data")
    return folder


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    """Generated scenes: 40 in `train`, four others in `val`, and in each one that shows nothing."""
    # Imported here because the op tests run where there is only torch.
    import numpy as np

    from rs_plugins.datasets.synthetic import write_dataset
    from rs_plugins.imagery.drawing import write_png

    root = tmp_path_factory.mktemp("data") / "données 1"
    write_dataset(root, train=40, val=4, size=160, seed=20)
    for split, shade in dict(train=70, val=80).items():
        write_png(root / split / "images/blank.png", np.full((90, 130, 3), shade, np.uint8))
        (root / split / "labelTxt/blank.txt").touch()
    for labels in root.glob("*/labelTxt/*"):
        labels.write_text(f"imagesource:none\r\ngsd:0.5\r\n{labels.read_text()}")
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
        "train_cfg.max_iters=600",
    ]
    finished = run_command("mim", "train", "rs_plugins", config, *options)
    assert finished.returncode == 0, finished.stderr[-3000:]
    return SimpleNamespace(
        folder=folder,
        model=folder / "model.pth",
        config=config,
        stdout=finished.stdout,
        stderr=finished.stderr,
    )
