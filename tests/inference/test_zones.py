"""Zones keep their true edges, names and fields, and say how much of them was seen."""

import csv
from datetime import datetime

import geopandas
import numpy as np
import pandas
import pyproj
import pytest
import shapely
from rasterio import Affine

from rs_plugins import api
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.shapes import upright_quads
from rs_plugins.tiling.zones import Zones
from tests.layouts import UTM, on_map, polygons, write_geotiff
from tests.runners import blob_model, field_of_blobs, model_of

PIXELS, CENTRES = field_of_blobs(600, 400)


def totals_in(scene, path, shapes, crs=4326):
    geopandas.GeoDataFrame(geometry=shapes, crs=crs).to_file(path)
    return [each.sum() for _, each in api.count(blob_model(), scene, zones=path).zone_totals]


def test_a_long_edge_follows_its_parallel(tmp_path):
    """Drawn straight in UTM, this edge of 470 km would pass 4 km north of the scene."""
    east, north = pyproj.Transformer.from_crs(UTM, 4326, always_xy=True).transform(
        *on_map([(300, 180)])[0]
    )
    halves = [shapely.box(east - 3, north, east + 3, north + rise) for rise in (2, -2)]
    found = totals_in(write_geotiff(tmp_path / "a.tif", PIXELS), tmp_path / "z.geojson", halves)
    assert found == [(CENTRES[:, 1] < 180).sum(), (CENTRES[:, 1] > 180).sum()]


@pytest.mark.parametrize("crs", [4326, 32760, 3857])
def test_zones_on_both_sides_of_the_antimeridian(tmp_path, crs):
    if crs == 4326:
        place = Affine(5e-6, 0, 180 - 292 * 5e-6, 0, -5e-6, -0.5), "EPSG:4326"
    else:
        x, y = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform(180, -0.5)
        place = Affine(0.5, 0, x - 146, 0, -0.5, y), f"EPSG:{crs}"
    west, east = shapely.box(179, -1, 180, 0), shapely.box(-180, -1, -179, 0)
    across = shapely.Polygon([(179, -1), (-179, -1), (-179, 0), (179, 0)])
    zones = [west, east, west | east, across, shapely.box(179, -1, 181, 0)]
    found = totals_in(write_geotiff(tmp_path / "a.tif", PIXELS, *place), tmp_path / "z.gpkg", zones)
    half = (CENTRES[:, 0] < 292).sum()
    assert found == [half, len(CENTRES) - half, *[len(CENTRES)] * 3]


@pytest.mark.parametrize("nodata", [0, None])
def test_a_zone_says_how_much_of_it_was_seen(tmp_path, caplog, nodata):
    scene = write_geotiff(
        tmp_path / "a.tif", PIXELS * (np.arange(600) < 440)[:, None], nodata=nodata
    )
    bounds = (0, 0, 220, 400), (330, 0, 770, 400), (0, 0, 440, 20_000), (900, 0, 999, 99)
    fields = dict(
        name=["inner", "edge", "ward", "away"],
        count=[7, 8, 9, 10],
        surveyed=[datetime(2024, 5, day) for day in (1, 2, 3, 4)],
    )
    zones = polygons(tmp_path / "zones.gpkg", *bounds, **fields)
    api.count(blob_model(), scene, tmp_path / "out", zones=zones)
    with (tmp_path / "out/zone_totals.csv").open() as file:
        covered = {row["zone"]: float(row["covered"]) for row in csv.DictReader(file)}
    assert covered == pytest.approx(dict(inner=1, edge=0.25, ward=0.02), abs=0.003)
    assert "'ward' (2.0%), 'edge' (25.0%)." in caplog.text and "'away'" in caplog.text

    layer = geopandas.read_file(tmp_path / "out/zones.gpkg")
    assert layer["name"].tolist() == fields["name"] and layer["count_"].tolist() == fields["count"]
    assert layer["surveyed"].tolist() == fields["surveyed"]
    # UTM shrinks lengths on its central meridian by 0.9996.
    assert layer["area_km2"][0] == pytest.approx(0.110 * 0.200 / 0.9996**2, rel=1e-5)
    assert layer["density_km2"][:2].tolist() == pytest.approx([66 / 0.022, 33 / 0.011], rel=0.01)


@pytest.mark.parametrize(
    ("fields", "names"),
    [
        (dict(id=[101, 102], surface=["asphalt", "asphalt"]), ["101", "102"]),
        (dict(id=[101, 102], owner=["Ann", "Bo"]), ["101", "102"]),
        (dict(id=[101, 102], WARD_NAME=["Quay", "Hill"]), ["Quay", "Hill"]),
        (dict(code=["x", "y"], Name=["Quay", "Quay"]), ["Quay", "Quay"]),
        (dict(WARD_NAME=["Quay", "Hill"], OWNER_NAME=["x", "y"]), ["Quay", "Hill"]),
        (dict(surface=["asphalt", "asphalt"], GlobalID=["{A1}", "{B2}"]), ["1", "2"]),
    ],
)
def test_the_names_of_zones(tmp_path, fields, names):
    assert (
        Zones(polygons(tmp_path / "z.gpkg", (0, 0, 9, 9), (9, 0, 19, 9), **fields)).names == names
    )


def test_a_zone_may_be_the_whole_world(tmp_path):
    geopandas.GeoSeries([shapely.box(-180, -90, 180, 90)], crs=4326).to_file(tmp_path / "z.gpkg")
    assert Zones(tmp_path / "z.gpkg").areas(UTM) == pytest.approx([510_065_622e6])


def test_fields_with_gaps_keep_their_types(tmp_path):
    ids = pandas.array([2**60 + 1, None], "Int64")
    zones = polygons(tmp_path / "z.gpkg", (0, 0, 9, 9), (9, 0, 19, 9), ward=ids)
    scene, out = write_geotiff(tmp_path / "a.tif", PIXELS), tmp_path / "out"
    counts = api.count(blob_model(), scene, out, zones=zones, zone_field="ward")
    assert [name for name, _ in counts.zone_totals] == [str(2**60 + 1), "2"]
    assert Zones(out / "zones.gpkg").layers[0].fields["ward"] == [2**60 + 1, None]

    api.count(blob_model(), scene, out, overwrite=True)
    assert not list(out.glob("zone*"))


def test_an_object_whose_centre_is_past_the_edge_is_in_the_zone(tmp_path):
    model = model_of(lambda tiles: [Objects.of(upright_quads([-8, 5, 4, 15]), 0, 0.9)])
    zones = polygons(tmp_path / "z.gpkg", (0, 0, 600, 400))
    counts = api.count(model, write_geotiff(tmp_path / "a.tif", PIXELS), zones=zones)
    assert counts.zone_totals[0][1].sum() == 1
