import csv
import json

import numpy as np
import pytest
import rasterio
import shapely
from rasterio.warp import transform_geom

from rs_plugins import api
from rs_plugins.datasets.reading import read_scenes
from rs_plugins.engine.configs import packaged_configs
from rs_plugins.errors import InputError
from rs_plugins.imagery.scene import read_image
from tests.commands import call
from tests.layouts import NORTH_UP, UTM, write_files, write_geotiff

QUICK = packaged_configs() / "aspdnet/aspdnet_quick.py"
SMALL = {
    "fit_to_data": False,
    "model.backbone": dict(base_channels=8, frozen_stages=-1, norm_eval=False, init_cfg=None),
    "model.neck": dict(in_channels=[16, 32], out_channels=24),
    "model.density_head": dict(in_channels=24, pyramid_channels=8, channels=(16, 16, 16)),
    "model.density_head.norm_steps": 120,
    "train_dataloader.batch_size": 4,
    "train_dataloader.dataset.pipeline": [
        dict(type="LoadScene"),
        dict(type="RandomView", size=160),
        dict(type="mmdet.PackDetInputs"),
    ],
    "optim_wrapper": dict(optimizer=dict(lr=3e-3), paramwise_cfg=None),
    "param_scheduler.0.end": 10,
    "train_cfg.max_iters": 600,
}
ROTATED = NORTH_UP @ rasterio.Affine.rotation(20)


@pytest.fixture(scope="module")
def counter(tiny_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("counter")
    api.train(QUICK, tiny_data, folder, options=SMALL)
    return folder / "model.pth"


@pytest.fixture(scope="module")
def scene(tiny_data, tmp_path_factory):
    """The four scenes side by side, three times over."""
    images = [
        read_image(each.image) for each in read_scenes(tiny_data / "val") if each.labels.classes
    ]
    return write_geotiff(
        tmp_path_factory.mktemp("scene") / "=a.tif", np.hstack(images * 3)[:157, :-5], ROTATED
    )


def table(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_it_learns_a_tiny_set_and_count_agrees_with_validation(counter, tiny_data):
    metrics = json.loads((counter.parent / "metrics.json").read_text())
    assert api.test(QUICK, counter, tiny_data, split="train", options=SMALL).total["MAE"] < 0.5
    assert metrics["MAE"] < 0.5 * metrics["guessing_the_mean"]["MAE"]
    counts = api.count(counter, tiny_data / "val/images")
    errors = [
        abs(counts[each.name].sum() - len(each.labels.objects))
        for each in read_scenes(tiny_data / "val")
    ]
    assert (
        np.mean(errors)
        == pytest.approx(metrics["MAE"])
        == api.test(QUICK, counter, tiny_data, options=SMALL).total["MAE"]
    )


def test_tiling_changes_no_count(counter, scene):
    whole, tiled = (
        api.count(counter, scene, **options)["=a"] for options in ({}, dict(tile_size=768))
    )
    assert tiled == pytest.approx(whole, rel=1e-3)
    assert whole.sum() > 20
    with pytest.raises(InputError, match=r"overlap \(512\)"):
        api.count(counter, scene, tile_size=256)


@pytest.mark.parametrize("kind", ["counter", "detector"])
def test_the_files_agree_with_each_other(kind, counter, trained, scene, tmp_path):
    halves = dict(
        west=shapely.box(-50, -50, 963.3, 200),
        east=shapely.box(963.3, -50, 2000, 200),
        away=shapely.box(-90, 0, -60, 9),
    )
    features = [
        dict(
            properties=dict(Name=name),
            geometry=transform_geom(
                UTM, "EPSG:4326", shapely.affinity.affine_transform(box, ROTATED.to_shapely())
            ),
        )
        for name, box in halves.items()
    ]
    write_files(tmp_path, {"zones.geojson": json.dumps(dict(features=features))})
    model, out = counter if kind == "counter" else trained.model, tmp_path / "out"
    assert (
        call(
            "count",
            model,
            scene,
            "--out",
            out,
            "--zones",
            tmp_path / "zones.geojson",
            "--draw",
            "--tile-size",
            1024,
        )
        == 0
    )

    rows = table(out / "counts.csv")
    assert [(row["image"], row["class"]) for row in rows] == [
        ("'=a", name) for name in ("plane", "ship", "truck")
    ]
    counts = np.array([float(row["count"]) for row in rows])
    if kind == "detector":
        assert (
            counts.tolist()
            == np.bincount(
                api.predict(model, scene, format="csv", tile_size=1024)["=a"].labels
            ).tolist()
        )
    with rasterio.open(out / "density/=a.tif") as file:
        density, cells = file.read(), ~ROTATED @ file.transform
        assert (file.crs, file.descriptions) == (UTM, ("plane", "ship", "truck"))
    assert cells.almost_equals(rasterio.Affine.scale(8), 1e-6) and density.shape == (3, 20, 240)
    assert density.sum(axis=(1, 2)) == pytest.approx(counts, abs=1e-3)
    # The counter's softplus is never quite zero.
    assert density.min() == 0 if kind == "detector" else density.min() >= 0

    zones = table(out / "zones.csv")
    assert [row["zone"] for row in zones] == ["west"] * 3 + ["east"] * 3
    west, east = np.reshape([float(row["count"]) for row in zones], (2, 3))
    assert west + east == pytest.approx(counts, abs=1e-3)
    assert west == pytest.approx(density[..., :120].sum(axis=(1, 2)), abs=0.2)
    hot = read_image(out / "heat-maps/=a.png").astype(int) - 0.8 * read_image(scene)
    row, column = np.unravel_index(density.sum(axis=0)[6:-1].argmax(), (13, 240))
    assert np.abs(hot[8 * row + 52, 8 * column + 4]).max() > 30 > np.median(np.abs(hot))


def test_a_bad_file_is_reported_and_the_rest_are_counted(counter, scene, tmp_path, capsys):
    write_files(tmp_path, {"bad.png": "text"})
    assert call("count", counter, tmp_path / "bad.png", scene, "--out", tmp_path / "out") == 1
    assert "bad.png is not a readable image" in capsys.readouterr().err
    assert len(table(tmp_path / "out/counts.csv")) == 3


def test_a_counter_gives_no_boxes_and_points_teach_none(counter, scene, tmp_path):
    with pytest.raises(InputError, match="rs-plugins count"):
        api.predict(counter, scene)
    write_files(tmp_path, {"a.png": (9, 9), "b.png": (9, 8), "p.csv": "image,x,y\na,1,1\nb,2,2"})
    with pytest.raises(InputError, match="config that counts"):
        api.train(packaged_configs() / "ape/ape_demo.py", tmp_path, tmp_path / "run")


def test_only_some_classes_may_be_counted(tiny_data, tmp_path):
    only = {f"{split}_dataloader.dataset.only": ["Ship"] for split in ("train", "val")}
    report = api.train(
        QUICK, tiny_data, tmp_path, options=SMALL | only | {"train_cfg.max_iters": 2}
    )
    ships = sum(each.labels.names.count("ship") for each in read_scenes(tiny_data / "val"))
    assert (report.classes, report.labelled.sum()) == (["ship"], ships)


def test_a_large_empty_scene_counts_next_to_nothing(counter, tmp_path):
    ground = np.clip(np.random.normal(75, 3, (2000, 2000, 3)), 0, 255).astype(np.uint8)
    assert api.count(counter, write_geotiff(tmp_path / "a.tif", ground))["a"].sum() < 0.5
