import csv
import json
import math

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from rasterio import Affine
from rasterio.warp import transform

from rs_plugins.errors import InputError
from rs_plugins.formats.results import layers
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.shapes import box_corners
from rs_plugins.imagery.georeference import read_georeference
from tests.layouts import NORTH_UP, UTM, write_files, write_geotiff

# 40 by 10 pixels, its long side 30 degrees clockwise from east; and the same wound the other way.
CORNERS = box_corners(50, 50, 40, 10, math.radians(30))
FOUND = Objects.of([CORNERS, CORNERS[::-1]], 0, 0.75)
# On the zone's central meridian, grid north is true north and a grid metre is 1 / 0.9996 m.
PLACES = {
    "north up": (NORTH_UP, 120),
    "rotated": (NORTH_UP @ Affine.rotation(45), 165),
    "mirrored": (NORTH_UP @ Affine.scale(1, -1), 60),
}


def place_of(tmp_path, affine=NORTH_UP, crs=UTM):
    return read_georeference(
        write_geotiff(tmp_path / "a.tif", np.zeros((100, 100, 1), "uint8"), affine, crs)
    )


@pytest.mark.parametrize(("affine", "heading"), PLACES.values(), ids=PLACES)
@pytest.mark.parametrize(
    ("write", "name", "crs"),
    [(layers.write_geojson, "a.geojson", "EPSG:4326"), (layers.write_geopackage, "a.gpkg", UTM)],
)
def test_a_gis_reads_back_the_place_and_the_measures(tmp_path, affine, heading, write, name, crs):
    place = place_of(tmp_path, affine)
    write(tmp_path / name, [layers.Part(FOUND, place, place.ground_resolution)], ["café"])
    about, _, shapes, columns = pyogrio.raw.read(tmp_path / name)
    assert rasterio.CRS.from_user_input(about["crs"]) == crs
    expected = shapely.Polygon(np.transpose(transform(UTM, crs, *(affine @ CORNERS.T))))
    for row, shape in enumerate(shapely.from_wkb(shapes)):
        assert shape.exterior.is_ccw and len(shape.exterior.coords) == 5
        assert (shape & expected).area / (shape | expected).area > 0.999
        values = {
            field: column[row] for field, column in zip(about["fields"], columns, strict=True)
        }
        assert values.pop("class") == "café"
        measures = dict(score=0.75, length_m=20 / 0.9996, width_m=5 / 0.9996, heading_deg=heading)
        assert values == pytest.approx(measures, abs=0.002)


@pytest.mark.parametrize(
    ("write", "name"), [(layers.write_geojson, "a.geojson"), (layers.write_geopackage, "a.gpkg")]
)
def test_a_scene_with_nothing_gives_an_empty_layer(tmp_path, write, name):
    write(tmp_path / name, [layers.Part(Objects.of(), place_of(tmp_path), 0.5)], ["ship"])
    assert pyogrio.read_info(tmp_path / name)["features"] == 0


def test_an_object_on_the_antimeridian_is_cut_in_two(tmp_path):
    (x,), (y,) = transform("EPSG:4326", "EPSG:32660", [180], [10])
    place = place_of(tmp_path, Affine(1, 0, x - 50, 0, -1, y + 50), "EPSG:32660")
    layers.write_geojson(tmp_path / "a.geojson", [layers.Part(FOUND, place)], ["ship"])
    content = json.loads((tmp_path / "a.geojson").read_text())
    west, east = shapely.geometry.shape(content["features"][0]["geometry"]).geoms
    assert (west.bounds[2], east.bounds[0], "crs" in content) == (180, -180, False)
    assert west.area == pytest.approx(east.area, rel=0.01)
    assert west.exterior.is_ccw and east.exterior.is_ccw


def test_the_resolution_is_on_the_ground_not_on_the_map(tmp_path):
    at_sixty_north = Affine(1, 0, 0, 0, -1, 8_399_738)
    assert place_of(tmp_path, at_sixty_north, "EPSG:3857").ground_resolution == pytest.approx(
        0.5, rel=0.003
    )


def test_a_world_file_needs_a_coordinate_system(tmp_path):
    write_files(tmp_path, {"a.png": (9, 9)})
    with pytest.raises(InputError, match="no georeferencing: it holds no transform"):
        read_georeference(tmp_path / "a.png")
    write_files(tmp_path, {"a.pgw": "2\n0\n0\n-2\n500001\n4999999\n"})
    with pytest.raises(InputError, match="names no coordinate system"):
        read_georeference(tmp_path / "a.png")
    write_files(tmp_path, {"a.png.aux.xml": f"<PAMDataset><SRS>{UTM}</SRS></PAMDataset>"})
    assert read_georeference(tmp_path / "a.png").to_map(np.zeros(2)).tolist() == [
        500_000,
        5_000_000,
    ]


def test_no_name_becomes_a_formula(tmp_path):
    found = {"@a": (FOUND[:1], None, None), "b": (FOUND[:1], place_of(tmp_path), 0.5)}
    layers.write_csv(tmp_path / "a.csv", found, ['=1+1,"'])
    with (tmp_path / "a.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["image"], row["class"], row["heading_deg"]) for row in rows] == [
        ("'@a", "'=1+1,\"", ""),
        ("b", "'=1+1,\"", "120.0"),
    ]
