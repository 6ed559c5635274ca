"""Every neural method away from the CPU: on a pretend GPU, and on a real one if there is one."""

from contextlib import nullcontext

import pytest
import torch
from mmengine.optim import OptimWrapper
from mmengine.registry import DefaultScope

from rs_plugins import api
from rs_plugins.engine.model_file import card_for
from rs_plugins.engine.torch_runner import TorchRunner
from rs_plugins.errors import InputError
from rs_plugins.inference.card import ModelCard
from rs_plugins.training.settings import read_config
from tests import pretend_gpu, stock

METHODS = ["ape", "best", "fast", "dfsnet", "rfl", "aspdnet"]
DEVICES = [pretend_gpu.DEVICE, *[torch.device("cuda", 0)] * torch.cuda.is_available()]


def built(method, device):
    config = read_config(f"{method}_quick.py", {"model.backbone.init_cfg": None})
    card = card_for(config, ModelCard(["plane", "ship", "truck"]))
    config.model = card.model
    with DefaultScope.overwrite_default_scope(config.default_scope):
        return stock.build(config).to(device), card


def step(model, method, **options):
    batch = stock.batch("hbox" if method == "rfl" else "qbox", **options)
    for sample in batch["data_samples"]:
        sample.ignored_instances = sample.gt_instances[:1]
    optimiser = OptimWrapper(torch.optim.SGD(model.train().parameters(), 1e-4))
    return model.train_step(batch, optimiser)


def mode_for(device):
    return pretend_gpu.PretendGpu() if device.type == "cpu" else nullcontext()


def test_the_pretend_gpu_catches_a_stray_tensor():
    with pretend_gpu.PretendGpu() as mode:
        there = torch.ones(3, device=pretend_gpu.DEVICE)
        assert (there[there > 0] * torch.tensor(2) + there.new_ones(3)).cpu().numpy().sum() == 9
        with pytest.raises(RuntimeError, match="CPU tensor"):
            there + torch.arange(3)
        with pytest.raises(TypeError):
            there.numpy()
    assert mode.waits.total() == 2


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("method", METHODS)
def test_no_tensor_is_left_on_the_cpu(method, device):
    with mode_for(device):
        model, _ = built(method, device)
        for objects in (True, False):
            loss = step(model, method, objects=objects)["loss"]
            assert loss.device == device and loss.isfinite()
        tiles = [image for image, _ in stock.crowded_scenes(128)[:2]]
        assert len(TorchRunner(model.eval(), device)(tiles)) == 2


@pytest.mark.parametrize("method", ["best", "fast"])
def test_a_step_seldom_waits_for_the_device(method):
    with pretend_gpu.PretendGpu() as mode:
        model, _ = built(method, pretend_gpu.DEVICE)
        mode.waits.clear()
        step(model, method, count=4)
    assert mode.waits.total() < 60, mode.waits


@pytest.mark.parametrize(("name", "cause"), [("gpu", "cpu, cuda or"), ("cuda:99", "no device")])
def test_a_wrong_device_is_explained(name, cause):
    with pytest.raises(InputError, match=cause):
        api.train("ape_demo.py", device=name)
