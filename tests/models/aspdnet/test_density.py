import numpy as np
import pytest
import torch
from mmengine.registry import DATASETS, METRICS, MODELS
from scipy.ndimage import gaussian_filter
from scipy.special import kl_div

from rs_plugins.engine import configs
from rs_plugins.errors import InputError
from rs_plugins.models.aspdnet.head import DensityHead, density_target
from rs_plugins.models.aspdnet.layers import FreezingBatchNorm
from rs_plugins.training.settings import read_config
from tests import stock
from tests.layouts import write_files


@pytest.mark.parametrize("sigma", [0.1, 15, 500])
@pytest.mark.parametrize("point", [(0, 0), (61, 43), (61, 0), (30.2, 42.9), (33, 20)])
def test_each_object_adds_exactly_one_and_nothing_to_the_padding(point, sigma):
    with torch.autocast("cpu"):
        target = density_target(
            torch.tensor([point]), torch.tensor([1]), (2, 8, 12), (43, 61), 8, sigma
        )
    assert target.sum(dim=(1, 2)).tolist() == pytest.approx([0, 1], abs=1e-5)
    assert target.min() == target[:, 6:].max() == target[..., 8:].max() == 0


def test_away_from_borders_it_is_scipys_gaussian():
    points, dots = torch.randint(70, 180, (9, 2)), np.zeros((256, 256))
    np.add.at(dots, tuple(points.flip(1).T.numpy()), 1)
    expected = gaussian_filter(dots, 15).reshape(32, 8, 32, 8).sum(axis=(1, 3))
    target = density_target(points + 0.5, torch.zeros(9).long(), (1, 32, 32), (256, 256), 8, 15)
    assert np.abs(target[0].numpy() - expected).max() < 2e-4


@pytest.mark.parametrize(
    "steps",
    [
        [
            dict(type="mmdet.Resize", scale=(77, 45), keep_ratio=False),
            dict(type="mmdet.RandomFlip", prob=1.0),
        ],
        [dict(type="RandomView", size=300, zoom=(0.5, 1.5))],
    ],
)
def test_corner_points_survive_resizing_flipping_and_turning(tmp_path, steps):
    write_files(tmp_path, {"a.png": (101, 67), "a.csv": "x,y\n0,0\n101,67\n0,67\n50,3"})
    pipeline = [dict(type="LoadScene"), *steps, dict(type="mmdet.PackDetInputs")]
    dataset = DATASETS.build(dict(type="SceneDataset", data_root=tmp_path, pipeline=pipeline))
    for _ in range(5):
        assert DensityHead(8).target(
            dataset[0]["data_samples"], (1, 40, 40)
        ).sum() == pytest.approx(4, abs=1e-4)


def test_a_crop_counts_the_centres_that_it_holds(tmp_path):
    boxes = "".join(
        f"{x} 0 {x + 20} 0 {x + 20} 9 {x} 9 car {flag}\n" for x, flag in ((0, 1), (39, 0), (41, 0))
    )
    write_files(tmp_path, {"a.png": (100, 50), "a.txt": boxes})
    pipeline = [dict(type="LoadScene"), dict(type="mmdet.PackDetInputs")]
    tiles = DATASETS.build(
        dict(type="SceneDataset", data_root=tmp_path, tile_size=50, pipeline=pipeline)
    )
    samples = (tiles.pipeline(tiles.get_data_info(index))["data_samples"] for index in (0, 1))
    assert [
        DensityHead(8).target(each, (1, 7, 7)).sum().item() for each in samples
    ] == pytest.approx([2, 1])


PAPER = sorted(configs.packaged_configs().glob("aspdnet/*rsoc*.py"))


@pytest.mark.parametrize("path", PAPER, ids=[path.stem for path in PAPER])
def test_the_papers_configs_take_a_step_with_every_weight(path):
    config = read_config(path)
    config.model.backbone.init_cfg = None
    config.model.density_head.update(num_classes=3, pyramid_channels=16, channels=(8, 8, 8))
    model = MODELS.build(config.model)
    losses = model._run_forward(model.data_preprocessor(stock.batch("qbox", 1, 96), True), "loss")
    losses["loss_density"].backward()
    assert all(weight.grad is not None for weight in model.parameters())
    assert model.backbone.features[21].weight.grad.abs().max() > 0


def counter(**head):
    neck = dict(type="mmdet.FPN", in_channels=[8, 16, 32, 64], out_channels=8, num_outs=4)
    return MODELS.build(
        dict(
            type="DensityCounter",
            data_preprocessor=dict(type="mmdet.DetDataPreprocessor", pad_size_divisor=64),
            backbone=dict(type="mmdet.ResNet", depth=18, base_channels=8),
            neck=neck,
            density_head=dict(
                type="DensityHead", in_channels=8, num_classes=3, channels=[4], **head
            ),
        )
    )


def test_on_any_level_padding_counts_nothing():
    model = counter(level=2, stride=16).eval()
    model.density_head.conv_density.weight.data.zero_()
    model.density_head.conv_density.bias.data = torch.tensor([1.0, 2, -1])
    (sample,) = model.test_step(stock.batch("hbox", 1, 100))
    assert sample.pred_counts.tolist() == [(100 / 16) ** 2, 2 * (100 / 16) ** 2, 0]
    with pytest.raises(InputError, match="stride 8"):
        counter(level=2).test_step(stock.batch("hbox", 1, 100))


def test_the_poisson_loss_is_the_log_likelihood_ratio():
    head = counter(level=2, stride=16, loss="poisson").density_head
    head.conv_density.bias.data.zero_()
    samples, x = stock.batch("hbox", 1, 128)["data_samples"], [torch.randn(1, 8, 8, 8)] * 3
    density, target = head.predict(x, samples)[0], head.target(samples[0], (3, 8, 8))
    expected = kl_div(target.numpy(), density.detach().numpy()).sum()
    assert target.sum() > 0.99
    assert head.loss(x, samples)["loss_density"].item() == pytest.approx(expected, rel=1e-5)


def test_a_frozen_norm_treats_an_image_alike_in_any_batch():
    norm, batch = FreezingBatchNorm(2, steps=2), torch.randn(4, 2, 3, 3) + 5
    assert not torch.allclose(norm(batch)[:1], norm(batch[:1]))
    mean = norm.running_mean.clone()
    assert torch.allclose(norm.train()(batch)[:1], norm.train()(batch[:1]))
    assert torch.equal(norm.running_mean, mean) and mean.min() > 0


def test_the_metric_by_hand():
    metric = METRICS.build(dict(type="CountMetric"))
    metric.dataset_meta = dict(classes=["a", "b"])
    images = {"1": ([3.0, 0], [0, 0, 1]), "2": ([0.0, 5], [1])}
    metric.process(
        None,
        [
            dict(
                img_path=name,
                pred_counts=torch.tensor(counts),
                gt_instances=dict(labels=torch.tensor(labels)),
            )
            for name, (counts, labels) in images.items()
        ],
    )
    expected = {
        "MAE": 2,
        "RMSE": 8**0.5,
        "MAE/a": 0.5,
        "RMSE/a": 0.5**0.5,
        "MAE/b": 2.5,
        "RMSE/b": 8.5**0.5,
    }
    assert metric.evaluate(2) == pytest.approx(
        {f"count/{key}": value for key, value in expected.items()}
    )
