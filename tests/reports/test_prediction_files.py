"""What `predict` writes is scored, is never taken for labels, and can be made labels."""

import csv
import json
from dataclasses import replace
from datetime import date
from pathlib import Path

import geopandas
import numpy as np
import pytest

from rs_plugins import api
from rs_plugins.datasets.reading import read_dataset
from rs_plugins.files.findings import Findings
from rs_plugins.files.location import Location
from rs_plugins.formats.results.table import RESULT_FORMATS
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.shapes import box_corners, upright_quads
from rs_plugins.scoring.folders import score_folder
from tests.layouts import write_files, write_geotiff
from tests.runners import assert_at, blob_model, field_of_blobs, model_of

PIXELS, CENTRES = field_of_blobs(150, 120)
FORMATS = [each for each in RESULT_FORMATS if each != "xview"]


def lines(centres, name="a"):
    quads = upright_quads(np.hstack([centres - (6, 4), centres + np.array((6, 4))]))
    return "".join(f"{' '.join(map(str, quad))} {name} 0\n" for quad in quads)


def dataset(root, name="x", labels=None):
    write_geotiff(root / f"images/{name}.tif", PIXELS)
    return write_files(root, {f"labelTxt/{name}.txt": labels or lines(CENTRES)})


@pytest.mark.parametrize("name", ["x", 'a, "b" 1 2', "=é;.5"])
@pytest.mark.parametrize("format", FORMATS)
def test_score_reads_every_format(tmp_path, format, name):
    data = dataset(tmp_path / "data", name)
    api.predict(blob_model(), data / "images", tmp_path / "out", format=format)
    assert score_folder(tmp_path / "out", data, iou_threshold=0.95).ap == {"a": pytest.approx(1)}


@pytest.mark.parametrize("format", FORMATS)
def test_predictions_in_the_dataset_are_labels_only_when_named(tmp_path, format):
    dataset(tmp_path, labels=lines(CENTRES[:2]))
    api.predict(blob_model(), tmp_path / "images", tmp_path / "found", format=format)
    (scene,) = read_dataset(tmp_path, Findings()).scenes
    assert len(scene.labels.objects) == 2
    if format != "dota":
        (scene,) = read_dataset(tmp_path, Findings(), labels=tmp_path / "found").scenes
        assert_at(scene.labels.objects, CENTRES, 0.05)


def test_a_layer_corrected_in_a_gis_gives_labels(tmp_path):
    write_geotiff(tmp_path / "images/x.tif", PIXELS)
    api.predict(blob_model(), tmp_path / "images", tmp_path / "found", mosaic=True)
    layer = geopandas.read_file(path := tmp_path / "found/mosaic.gpkg").drop(index=0)
    layer.loc[1, "class"] = "new"
    layer.to_file(path, layer="detections")
    (scene,) = read_dataset(tmp_path / "images", Findings(), labels=path).scenes
    assert sorted(scene.labels.names) == ["a"] * (len(CENTRES) - 2) + ["new"]


def test_one_object_has_one_class_but_in_task_1_files(tmp_path):
    rivals = Objects.of(upright_quads([(10, 10, 50, 30), (11, 10, 50, 30)]), [0, 1], [0.8, 0.9])
    model, scene = model_of(lambda tiles: [rivals]), write_geotiff(tmp_path / "x.tif", PIXELS)
    assert api.predict(model, scene, format="gpkg")["x"].labels.tolist() == [1]
    assert api.count(model, scene)["x"].tolist() == [0, 1, 0]
    assert len(api.predict(model, scene)["x"]) == 2
    nested = model_of(lambda tiles: [rivals], nested_classes=[("a", "b")])
    assert api.count(nested, scene)["x"].tolist() == [1, 1, 0]


def test_a_model_of_upright_boxes_gives_upright_boxes():
    tilted = Objects.of(box_corners(50, 40, 30, 10, 0.1))
    found = model_of(lambda tiles: [tilted], upright=True).detect(PIXELS)
    assert found.quads[0] == pytest.approx([35, 35, 65, 35, 65, 45, 35, 45])


def test_review_sorts_planted_mistakes(tmp_path):
    name, odd = "=<script>x", "<i>&"
    labels = [
        lines(CENTRES[4:]),
        lines(CENTRES[1:2], odd),
        lines(np.add(CENTRES[2:3], (6, 0))),
        lines(CENTRES[3:4]) * 2,
        lines(np.array([[35, 32]])),
    ]
    review = api.review(
        blob_model(), dataset(tmp_path / "d", name, "".join(labels)), tmp_path / "out"
    )
    found = len(CENTRES) - 3
    assert review.totals == dict(
        found=found, missed=2, false=1, wrong_class=1, duplicate=0, loose=1
    )
    assert review.confusion[[3, 0, 4, 0], [0, 4, 0, 0]].tolist() == [1, 2, 1, found + 1]
    page = (tmp_path / "out/review.html").read_text()
    assert "<script" not in page and odd not in page and "&lt;i&gt;&amp;" in page
    assert page.count("<img") == page.count('src="data:image/jpeg') == 5
    with (tmp_path / "out/review.csv").open() as file:
        assert [row["image"] for row in csv.DictReader(file)] == [f"'{name}"] * 5
    assert len(geopandas.read_file(tmp_path / "out/review.gpkg")) == 5
    json.dumps(review.totals)


def test_review_tells_a_duplicate_from_a_false_detection(tmp_path):
    bounds = [(9, 9, 21, 17), (9, 9, 21, 28), (90, 9, 99, 17)]
    model = model_of(lambda tiles: [Objects.of(upright_quads(bounds), 0, [0.9, 0.8, 0.7])])
    totals = api.review(model, dataset(tmp_path, labels=lines(CENTRES[:1]))).totals
    assert totals == dict(found=1, missed=0, false=1, wrong_class=0, duplicate=1, loose=0)


@pytest.mark.parametrize("format", ["labelme", "anylabeling", "coco", "yolo-obb"])
def test_images_of_one_name_get_their_own_predictions_back(tmp_path, format):
    write_geotiff(tmp_path / "data/may/1.tif", PIXELS)
    write_geotiff(tmp_path / "data/june/1.tif", PIXELS[:60])
    api.predict(blob_model(), tmp_path / "data", tmp_path / "out", format=format)
    scenes = read_dataset(tmp_path / "data", Findings(), labels=tmp_path / "out").scenes
    assert {it.name: len(it.labels.objects) for it in scenes} == {"june-1": 8, "may-1": 12}


def test_x_anylabeling_gets_boxes_that_it_can_turn(tmp_path):
    model = model_of(lambda tiles: [Objects.of(box_corners(50, 40, 30, 10, 0.5))])
    api.predict(model, write_geotiff(tmp_path / "x.tif", PIXELS), tmp_path, format="anylabeling")
    (shape,) = json.loads((tmp_path / "x.json").read_text())["shapes"]
    assert shape["shape_type"] == "rotation"
    assert shape["direction"] % (np.pi / 2) == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize(
    ("card", "file", "gsd", "measures"),
    [
        ({}, "x.tif", None, [15, 5, 120]),
        ({}, "x.tif", 1, [15, 5, 120]),
        ({}, "x.png", 2, [60, 20, None]),
        (dict(upright=True), "x.tif", None, [None] * 3),
        (dict(kind="points"), "x.tif", None, [None] * 3),
    ],
)
def test_only_measures_that_can_be_known_are_given(tmp_path, card, file, gsd, measures):
    write_geotiff(tmp_path / "x.tif", PIXELS)
    write_files(tmp_path, {"x.png": (150, 120)})
    model = model_of(lambda tiles: [Objects.of(box_corners(50, 40, 30, 10, np.pi / 6))], **card)
    api.predict(model, tmp_path / file, tmp_path, format="csv", gsd=gsd)
    with (tmp_path / "detections.csv").open() as table:
        (row,) = csv.DictReader(table)
    given = [row[name] for name in ("length_m", "width_m", "heading_deg")]
    assert [round(float(each), 1) if each else None for each in given] == measures


def test_the_review_page_names_its_model_thresholds_date_and_images(tmp_path):
    model = replace(
        blob_model(score_thresholds=dict(a=0.37)), origin=Location.of(Path("run/m.pth"))
    )
    api.review(model, dataset(tmp_path / "d", "harbour"), tmp_path / "out")
    page = (tmp_path / "out/review.html").read_text()
    for part in (
        "run/m.pth",
        "a 0.37",
        str(date.today()),
        "<th>harbour</th><td>12</td><td>12</td>",
    ):
        assert part in page
