"""The guides' commands do their jobs, on generated data and with short training."""

import csv
import json
import re
import shlex
import shutil
import zipfile
from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
import torch

from rs_plugins import api
from rs_plugins.datasets.synthetic import CLASSES, generate_scene, write_dataset
from tests import stock
from tests.commands import call
from tests.layouts import NORTH_UP, UTM, write_files, write_geotiff

GUIDES = Path(__file__).parents[1] / "docs/guides"
# With no pretrained weights, the backbone needs the full learning rate.
FROM_NOTHING = (
    "--steps",
    400,
    "--cfg-options",
    "model.backbone.init_cfg=None",
    "optim_wrapper.paramwise_cfg=None",
)


def follow(guide, shortened=list, check_plots=None):
    """``shortened`` makes a quicker form of a ``train`` command's words."""
    text = "".join(re.findall(r"```sh\n(.*?)```", (GUIDES / guide).read_text(), re.S))
    commands = [shlex.split(line) for line in text.replace("\\\n", "").splitlines()]
    for program, *words in filter(None, commands):
        if program == "rs-plugins":
            words = [Path(word).name if word.startswith("configs/") else word for word in words]
            if words[0] == "estimate":
                check_plots(Path(words[1], "plots.csv"))
            assert call(*(shortened(words) if words[0] == "train" else words)) == 0, words


def with_infrared(pixels):
    return np.dstack([pixels, pixels[..., 1]])


def on_map(points):
    return np.column_stack(NORTH_UP @ tuple(np.transpose(points)))


def write_city(folder, bands=np.asarray):
    """Two sheets that overlap, and two districts. Gives the objects."""
    pixels, objects = generate_scene(np.random.default_rng(7), 512)
    for left, right in ((0, 300), (220, 512)):
        place = NORTH_UP @ rasterio.Affine.translation(left, 0)
        write_geotiff(Path(folder, f"{left}.tif"), bands(pixels[:, left:right]), place)
    halves = shapely.transform(shapely.box(0, [0, 256], 512, [256, 512]), on_map)
    districts = geopandas.GeoDataFrame(dict(DISTRICT=["North", "South"]), geometry=halves, crs=UTM)
    districts.to_file("districts.gpkg")
    districts[:1].to_file("roads.gpkg")
    return objects


def district_totals(path):
    with Path(path).open() as file:
        rows = list(csv.DictReader(file))
    return [
        sum(float(row["count"]) for row in rows if row["zone"] == zone)
        for zone in ("North", "South")
    ]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_your_own_data(tiny_data):
    Path("my_data").symlink_to(tiny_data)
    write_city("scenes")
    options = "--cfg-options", *(f"{key}={value}" for key, value in stock.FROM_SCRATCH.items())
    follow(
        "your-own-data.md",
        lambda words: [*words, "--steps", 2 if "--from" in words else 200, *options],
    )
    assert set(geopandas.read_file("out/found/0.gpkg")["class"]) == set(CLASSES)
    assert "<table" in Path("out/review/review.html").read_text()
    assert json.loads(Path("out/run2/metrics.json").read_text())["mAP"] > 0.8


def test_the_leaderboard(trained, tiny_data):
    shutil.copytree(tiny_data / "val", "my_data/val")
    shutil.copytree(tiny_data / "val/images", "scenes")
    # DOTA's name for a truck.
    for path in Path("my_data").glob("val/labelTxt/*"):
        path.write_text(path.read_text().replace("truck", "large-vehicle"))
    Path("out/run").mkdir(parents=True)
    classes = ["plane", "ship", "large-vehicle"]
    torch.save(torch.load(trained.model) | dict(classes=classes), "out/run/model.pth")
    follow("leaderboard.md")
    assert "Task1_ship.txt" in zipfile.ZipFile("Task1.zip").namelist()


def test_a_traffic_survey(monkeypatch):
    onnx = pytest.importorskip("onnx")
    write_dataset(Path("my_data"), train=60, val=15)
    objects = write_city("sheets")
    follow("traffic-survey.md", lambda words: [*words, *FROM_NOTHING])
    totals = district_totals("out/counts/zone_totals.csv")
    assert sum(totals) == pytest.approx(len(objects), rel=0.2)
    assert len(geopandas.read_file("out/on_roads/mosaic.gpkg")) == totals[0]

    # The same model in int8, which is written only if it loses little.
    export = "export", "out/fast/model.pth", "--out", "small.onnx", "--int8", "my_data"
    monkeypatch.setattr("rs_plugins.export.int8.MAX_MAP_DROP", -1)
    assert call(*export) == 1 and not Path("small.onnx").exists()
    monkeypatch.setattr("rs_plugins.export.int8.MAX_MAP_DROP", 0.1)
    assert call(*export) == 0
    assert "QuantizeLinear" in {node.op_type for node in onnx.load("small.onnx").graph.node}
    counts = api.count("small.onnx", "sheets", mosaic=True)
    assert sum(counts.values()).sum() == pytest.approx(sum(totals), rel=0.15)


def test_a_tree_inventory():
    rng = np.random.default_rng(0)
    for number in range(75):
        pixels, objects = generate_scene(rng, 256)
        write_geotiff(Path(f"trees/images/{number}.tif"), with_infrared(pixels))
        rows = "".join(f"{x:.0f},{y:.0f}\n" for x, y in objects.centres)
        write_files(Path("trees"), {f"csv/{number}.csv": f"x,y\n{rows}"})
    objects = write_city("city", with_infrared)

    def check_plots(path):
        header, *rows = csv.reader(path.read_text().splitlines())
        for row in rows:
            low, high = np.array(row[2:6], int).reshape(2, 2)
            row[-1] = str(((objects.centres >= low) & (objects.centres < high)).all(axis=1).sum())
        path.write_text("\n".join(map(",".join, [header, *rows])))

    follow("tree-inventory.md", lambda words: [*words, *FROM_NOTHING], check_plots)
    (total,) = api.estimate("out/sample").totals
    assert total.low <= len(objects) <= total.high
    assert json.loads(Path("out/trees/metrics.json").read_text())["F1"] > 0.85
    totals = district_totals("out/inventory/zone_totals.csv")
    assert sum(totals) == pytest.approx(len(objects), rel=0.2)
    (layer,) = Path("out/inventory/points").glob("*.gpkg")
    is_south = geopandas.read_file(layer).geometry.y < on_map([[0, 256]])[0, 1]
    assert np.bincount(is_south).tolist() == totals
