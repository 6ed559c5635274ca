"""What must hold for each method. The install lanes run this on other stacks too."""

import shutil
import socket

import pytest
import torch
from mmengine.registry import DefaultScope

from rs_plugins import api
from rs_plugins.datasets.synthetic import write_dataset
from rs_plugins.errors import InputError
from rs_plugins.training.settings import read_config
from tests import stock
from tests.traps import Touch

A_FEW_STEPS = {
    "fit_to_data": False,
    "model.backbone.init_cfg": None,
    "model.backbone.norm_eval": False,
    "train_dataloader.batch_size": 2,
    "train_dataloader.dataset.pipeline.1.size": 96,
    "train_cfg.max_iters": 3,
    "param_scheduler": None,
}
A_FEW_TREES = {
    "classes": "plane",
    "model": dict(window=32, object_size=28, rings=2, trees=8),
    "boosting": dict(rounds=[], views=1, tiles_a_round=3, negatives_a_round=100),
}
METHODS = {
    "ape": A_FEW_STEPS | {"model.test_cfg.rpn.max_per_img": 5},
    "dfsnet": A_FEW_STEPS,
    "fast": {key: value for key, value in A_FEW_STEPS.items() if "norm_eval" not in key},
    "rfl": A_FEW_STEPS | {"model.test_cfg.rcnn.score_thr": 0.9},
    "aspdnet": A_FEW_STEPS,
    "orsim": A_FEW_TREES,
}


@pytest.fixture(scope="module", params=METHODS)
def runs(request, tmp_path_factory):
    """Two models of one seed, and an image. Their training data is gone."""
    root = tmp_path_factory.mktemp(request.param)
    write_dataset(root / "data", train=20, val=1, size=160)
    for name in "ab":
        api.train(
            f"{request.param}_quick.py", root / "data", root / name, options=METHODS[request.param]
        )
    image = shutil.copy(next(root.glob("data/val/images/*")), root / "image.png")
    shutil.rmtree(root / "data")
    return root / "a/model.pth", root / "b/model.pth", image


def test_the_same_seed_gives_the_same_model(runs):
    first, second = (torch.load(path, weights_only=False)["state_dict"] for path in runs[:2])
    assert first.keys() == second.keys()
    assert all(torch.equal(first[name], second[name]) for name in first)


def test_the_model_file_alone_is_enough(runs, tmp_path, monkeypatch):
    for name in ("connect", "connect_ex"):
        monkeypatch.setattr(socket.socket, name, lambda *_: pytest.fail("it used the network"))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: pytest.fail("it used the network"))
    moved = shutil.copy(runs[0], tmp_path)
    alone, in_place = (api.count(path, runs[2], min_score=0)["image"] for path in (moved, runs[1]))
    assert alone.tolist() == in_place.tolist() and alone.min() >= 0


@pytest.mark.parametrize("route", ["pickle", "config"])
def test_opening_the_model_file_runs_no_code(runs, tmp_path, route):
    content, marker = torch.load(runs[0], weights_only=False), tmp_path / "marker"
    if route == "pickle":
        content["classes"] = Touch(marker)
    else:
        content["model"] = dict(type="builtins.open", file=str(marker), mode="w")
    torch.save(content, tmp_path / "altered.pth")
    with pytest.raises(InputError, match=r"altered\.pth"):
        api.load_model(tmp_path / "altered.pth")
    assert not marker.exists()


@pytest.mark.parametrize("method", ["ape", "dfsnet", "fast", "rfl", "aspdnet"])
def test_a_batch_with_no_objects_reaches_every_parameter(method):
    """Distributed training stops if one process leaves a parameter without a gradient."""
    config = read_config(f"{method}_quick.py", METHODS[method])
    with DefaultScope.overwrite_default_scope(config.default_scope):
        model = stock.build(config).train()
    batch = stock.batch("hbox" if method == "rfl" else "qbox", size=96, objects=False)
    model.parse_losses(model(**model.data_preprocessor(batch, True), mode="loss"))[0].backward()
    trained = [(name, each) for name, each in model.named_parameters() if each.requires_grad]
    assert [name for name, each in trained if each.grad is None] == []
