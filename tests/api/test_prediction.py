import csv
import shutil

import cv2
import numpy as np
import pyogrio
import pytest
import rasterio

from rs_plugins import api
from rs_plugins.datasets.reading import read_scenes
from rs_plugins.errors import InputError
from rs_plugins.geometry.objects import Objects
from rs_plugins.imagery.scene import read_image
from rs_plugins.inference.tasks.detection import DetectionTask
from rs_plugins.reports import pictures as drawing
from rs_plugins.scoring.protocols import score
from tests.commands import call
from tests.layouts import NORTH_UP, write_geotiff


@pytest.fixture(scope="module")
def model(trained):
    return api.load_model(trained.model)


@pytest.fixture(scope="module")
def mosaic(tiny_data, model):
    """The four scenes side by side, and their objects."""
    scenes = [scene for scene in read_scenes(tiny_data / "val") if scene.name != "blank"]
    truth = [
        scene.objects(model.classes).shifted(160 * place, 0) for place, scene in enumerate(scenes)
    ]
    return np.hstack([read_image(scene.image) for scene in scenes]), Objects.joined(truth)


def mean_ap(model, found, truth):
    return score([(found, truth)], model.classes).mean_ap


@pytest.mark.parametrize("options", [dict(tile_size=144, tile_overlap=72), dict(tta=True)])
def test_tiles_and_views_find_what_one_pass_finds(model, mosaic, tmp_path, options):
    image, truth = mosaic
    found = api.predict(model, write_geotiff(tmp_path / "a.tif", image), **options)["a"]
    assert mean_ap(model, found, truth) > mean_ap(model, model.detect(image), truth) - 0.01 > 0.8
    assert len(model.confident(found)) == pytest.approx(len(truth), abs=2)


def test_a_finer_deeper_scene_with_more_bands_gives_the_same_objects(model, mosaic, tmp_path):
    image, truth = mosaic
    fine = cv2.resize(image, None, fx=3, fy=3).astype("uint16") * 8
    fine[0], fine[1] = 0, 2040
    bands = np.dstack([fine[..., ::-1], fine[..., :2]])
    path = write_geotiff(tmp_path / "a.tif", bands, NORTH_UP @ rasterio.Affine.scale(1 / 3))
    with pytest.raises(InputError, match=r"has 5 bands.*--bands"):
        model.detect(path)
    assert mean_ap(model, model.detect(path, bands=[3, 2, 1]), truth.scaled(3)) > 0.7
    assert mean_ap(model, model.detect(path, bands=[3, 2, 1], gsd=0.5), truth.scaled(3)) < 0.3


def test_formats_for_people_use_the_thresholds(model, mosaic, tmp_path):
    path = write_geotiff(tmp_path / "a.tif", mosaic[0])
    result = api.predict(model, path)
    scores, sure = result["a"].scores, len(result.confident()["a"])
    assert 0 < sure < len(scores)
    for format in ("geojson", "gpkg", "csv"):
        result.write(tmp_path / "out", format)
    assert [
        pyogrio.read_info(tmp_path / f"out/a.{suffix}")["features"]
        for suffix in ("geojson", "gpkg")
    ] == [sure] * 2
    with (tmp_path / "out/detections.csv").open() as file:
        assert len(list(csv.DictReader(file))) == sure
    api.predict(model, path, tmp_path / "all", format="geojson", min_score=0)
    assert pyogrio.read_info(tmp_path / "all/a.geojson")["features"] in range(
        sure + 1, len(scores) + 1
    )


def test_a_map_layer_needs_georeferencing(trained, tiny_data, tmp_path, capsys):
    image = tiny_data / "val/images/blank.png"
    assert call("predict", trained.model, image, "--out", tmp_path, "--format", "gpkg") == 1
    assert "blank.png has no georeferencing" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_shrunk_picture_comes_with_a_close_up(model, mosaic, tmp_path, monkeypatch):
    monkeypatch.setattr(drawing, "MAX_PICTURE_SIDE", 320)
    monkeypatch.setattr(drawing, "CLOSE_UP_SIDE", 128)
    api.predict(model, write_geotiff(tmp_path / "a.tif", mosaic[0]), tmp_path, draw=True)
    shapes = [read_image(tmp_path / f"pictures/{name}.png").shape for name in ("a", "close-ups/a")]
    assert shapes == [(80, 320, 3), (128, 128, 3)]


@pytest.fixture
def watched(monkeypatch):
    """The images whose tiles are recorded. It is interrupted at `watched.stop`."""
    entry = DetectionTask.journal_entry

    def watching(self, tile, result):
        if tile.job.name == watching.stop:
            raise KeyboardInterrupt
        watching.seen.append(tile.job.name)
        return entry(self, tile, result)

    watching.seen, watching.stop = [], None
    monkeypatch.setattr(DetectionTask, "journal_entry", watching)
    return watching


def test_a_rerun_skips_what_is_done(model, tiny_data, tmp_path, watched):
    images, watched.stop = tiny_data / "val/images", "val002"
    with pytest.raises(KeyboardInterrupt):
        api.predict(model, images, tmp_path / "a", draw=True)
    assert not list(tmp_path.glob("a/Task1*"))
    watched.seen, watched.stop = [], None
    api.predict(model, images, tmp_path / "a", draw=True)
    assert watched.seen == ["val002", "val003"]
    api.predict(model, images, tmp_path / "b", draw=True)
    first, second = (
        {path.name: path.is_file() and path.read_bytes() for path in (tmp_path / run).rglob("*")}
        for run in "ab"
    )
    assert first == second


def test_one_corrupt_file_does_not_stop_the_rest(trained, tiny_data, tmp_path, watched, capsys):
    images = shutil.copytree(tiny_data / "val/images", tmp_path / "images")
    (images / "a.png").write_text("text")
    command = ["predict", trained.model, images, "--out", tmp_path / "out"]
    assert call(*command) == 1
    assert "a.png is not a readable image" in capsys.readouterr().err
    assert "val003 " in (before := (tmp_path / "out/Task1_truck.txt").read_text())

    # Only the mended file: that would lose the other images' detections.
    shutil.copy(images / "val003.png", images / "a.png")
    assert call("predict", trained.model, images / "a.png", "--out", tmp_path / "out") == 1
    watched.seen.clear()
    assert (call(*command), watched.seen) == (0, ["a"])
    assert (tmp_path / "out/Task1_truck.txt").read_text().endswith(before)
