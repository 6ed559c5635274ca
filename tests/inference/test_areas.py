"""Mosaics, areas of interest and zones."""

import csv

import geopandas
import numpy as np
import pytest
import rasterio
import shapely

from rs_plugins import api
from tests.layouts import NORTH_UP, UTM, on_map, polygons, write_geotiff, write_vrt
from tests.runners import assert_at, blob_model, field_of_blobs

PIXELS, CENTRES = field_of_blobs(600, 400)


@pytest.fixture
def sheets(tmp_path):
    """Two overlap, and the third touches both. Each join cuts through objects."""
    for name, (left, top, right, bottom) in dict(
        a=(0, 0, 385, 197), b=(236, 0, 600, 197), c=(0, 197, 600, 400)
    ).items():
        place = NORTH_UP @ rasterio.Affine.translation(left, top)
        write_geotiff(tmp_path / f"sheets/{name}.tif", PIXELS[top:bottom, left:right], place)
    return tmp_path / "sheets"


def test_a_mosaic_has_each_object_once_and_whole(sheets, tmp_path):
    api.predict(blob_model(), sheets, tmp_path / "out", mosaic=True)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["mosaic.gpkg"]
    layer = geopandas.read_file(tmp_path / "out/mosaic.gpkg")
    assert_at(layer.centroid.get_coordinates().to_numpy(), on_map(CENTRES), 0.01)
    assert layer.area.to_numpy() == pytest.approx(6 * 4)


def test_a_vrt_of_local_files_is_a_scene(sheets):
    north = {sheets / "a.tif": (0, 0, 385, 197), sheets / "b.tif": (236, 0, 600, 197)}
    path = write_vrt(sheets / "north.vrt", (600, 190), north)
    assert_at(blob_model().detect(path), CENTRES[CENTRES[:, 1] < 190])


@pytest.mark.parametrize("mosaic", [False, True])
def test_zone_totals_count_each_piece_of_ground_once(sheets, tmp_path, mosaic):
    halves = (0, 0, 300, 400), (300, 0, 600, 400)
    zones = polygons(tmp_path / "zones.gpkg", *halves, DISTRICT=["=West", "East"])
    api.count(blob_model(), sheets, tmp_path / "out", zones=zones, mosaic=mosaic)
    west = int((CENTRES[:, 0] < 300).sum())
    with (tmp_path / "out/zone_totals.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["class"] == "a"]
    totals = {row["zone"]: float(row["count"]) for row in rows}
    assert totals == {"'=West": west, "East": len(CENTRES) - west}
    layer = geopandas.read_file(tmp_path / "out/zones.gpkg")
    assert (layer["zone"].tolist(), layer["a"][0]) == (["=West", "East"], west)


def test_an_area_runs_few_windows_and_finds_what_a_whole_run_finds(tmp_path):
    scene = write_geotiff(tmp_path / "a.tif", PIXELS)
    whole, part = blob_model(), blob_model()
    everything = api.predict(whole, scene)["a"]
    found = api.predict(part, scene, area=polygons(tmp_path / "a.geojson", (85, 45, 165, 128)))["a"]
    inside = shapely.contains_xy(shapely.box(85, 45, 165, 128), *everything.centres.T)
    assert sorted(found.quads.tolist()) == sorted(everything.quads[inside].tolist()) != []
    assert len(part.runner.batches) < len(whole.runner.batches) / 4


def test_points_are_written_for_each_object(tmp_path):
    api.count(blob_model(), write_geotiff(tmp_path / "a.tif", PIXELS), tmp_path, points=True)
    assert (tmp_path / "points/a.csv").read_text().startswith("x,y,class,score")
    assert_at(
        np.loadtxt(tmp_path / "points/a.csv", delimiter=",", skiprows=1, usecols=(0, 1)), CENTRES
    )
    layer = geopandas.read_file(tmp_path / "points/a.gpkg")
    assert_at(layer.get_coordinates().to_numpy(), on_map(CENTRES), 0.01)


def test_in_a_notebook(tmp_path):
    model = blob_model()
    with rasterio.open(write_geotiff(tmp_path / "a.tif", PIXELS)) as file:
        found = model.detect(file)
        assert found._repr_png_().startswith(b"\x89PNG")
        assert_at(model.detect(file.read()), CENTRES)
    frame = found.to_geodataframe()
    assert frame.crs == UTM and set(frame["class"]) == {"a"}
    assert_at(frame.centroid.get_coordinates().to_numpy(), on_map(CENTRES), 0.01)
    assert found._repr_png_().startswith(b"\x89PNG")
