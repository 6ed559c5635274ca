import pytest
import timm
import torch
from mmengine.registry import MODELS
from safetensors.torch import save_file

from rs_plugins.errors import InputError
from rs_plugins.models.common.backbones import FoldedResNet


def resnet(kind, **options):
    return MODELS.build(dict(type=kind, base_channels=4, **{"depth": 18, **options}))


@pytest.mark.parametrize(
    "options", [dict(depth=50), dict(deep_stem=True, avg_down=True), dict(norm_eval=False)]
)
def test_folding_changes_neither_results_nor_gradients(options):
    stock, folded = (resnet(kind, **options).double() for kind in ("mmdet.ResNet", "FoldedResNet"))
    for name, tensor in stock.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(*((0.5, 1.5) if name.endswith(("var", "weight")) else (-0.2, 0.2)))
    folded.load_state_dict(stock.state_dict())
    image, results = torch.randn(2, 3, 64, 64).double(), []
    for network in (stock, folded):
        network.train()
        levels = network(image)
        results.append(
            (
                levels,
                torch.autograd.grad(
                    sum(level.square().sum() for level in levels), list(network.parameters())
                ),
            )
        )
    torch.testing.assert_close(*results)


def test_weights_load_from_a_file_or_are_refused(tmp_path):
    weights = resnet("mmdet.ResNet").state_dict()
    save_file(weights, path := tmp_path / "model.safetensors")
    start = dict(type="HubWeights", source=str(path))
    network = resnet("FoldedResNet", init_cfg=start)
    network.init_weights()
    torch.testing.assert_close(network.state_dict(), weights)
    with pytest.raises(InputError, match="does not fit"):
        resnet("FoldedResNet", depth=34, init_cfg=start).init_weights()


def test_a_timm_backbone_gives_timms_features_from_its_weights(tmp_path):
    published = timm.create_model("convnext_atto").eval()
    save_file(published.state_dict(), path := tmp_path / "model.safetensors")
    start = dict(type="HubWeights", source=str(path), part="network")
    ours = MODELS.build(
        dict(type="TimmBackbone", name="convnext_atto", out_indices=(1, 2), init_cfg=start)
    )
    ours.init_weights()
    image = torch.randn(1, 3, 64, 64)
    expected = published.stages[:3](published.stem(image)).permute(0, 2, 3, 1)
    levels = ours(image)
    torch.testing.assert_close(
        levels[1].permute(0, 2, 3, 1), torch.layer_norm(expected, [160], eps=1e-6)
    )
    sum(level.sum() for level in levels).backward()
    assert all(weight.grad is not None for weight in ours.parameters())
    with pytest.raises(InputError, match="no architecture"):
        MODELS.build(dict(type="TimmBackbone", name="hf-hub:someone/convnext_atto"))


def test_folding_survives_a_conversion_to_sync_batchnorm():
    network = FoldedResNet(18, base_channels=8)
    network.eval()
    for name, buffer in network.named_buffers():
        if "running" in name:
            buffer.uniform_(0.5, 1.5)
    images = torch.randn(1, 3, 64, 64)
    before = network(images)
    converted = torch.nn.SyncBatchNorm.convert_sync_batchnorm(network)
    converted.eval()
    torch.testing.assert_close(converted(images), before, atol=1e-4, rtol=1e-4)
