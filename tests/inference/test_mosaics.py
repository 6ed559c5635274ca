"""However the ground is cut into sheets, each object is found once."""

import itertools

import cv2
import geopandas
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import rasterio.vrt
import shapely
from rasterio import Affine, warp

from rs_plugins import api
from rs_plugins.errors import InputError
from rs_plugins.tiling.preprocessing import Preprocessing
from rs_plugins.tiling.views import View
from tests.layouts import NORTH_UP, UTM, on_map, polygons, write_geotiff, write_vrt
from tests.runners import assert_at, bright_blobs, field_of_blobs, model_of

PIXELS, CENTRES = field_of_blobs(600, 400)
OTHER_PROJECTIONS = "EPSG:32632", "EPSG:3857", "EPSG:4326", "EPSG:3035"


def model(tile_size=128, resolutions=(0.5, 0.5)):
    """It knows its objects by their size, as a real model does, so a white collar is none."""

    def detect(tiles):
        return [it[(it.areas > 8) & (it.areas < 200)] for it in bright_blobs(tiles)]

    return model_of(detect, Preprocessing(tile_size, 48, resolutions=resolutions))


def write_sheet(path, window, pixels=PIXELS, offset=(0, 0), **options):
    left, top, right, bottom = window
    place = NORTH_UP @ Affine.translation(left + offset[0], top + offset[1])
    return write_geotiff(path, pixels[top:bottom, left:right], place, **options)


def reproject(path, crs):
    """As gdalwarp does, which leaves black corners and declares nothing."""
    with rasterio.open(path) as file:
        place, width, height = warp.calculate_default_transform(
            file.crs, crs, file.width, file.height, *file.bounds
        )
        moved = np.zeros((3, height, width), np.uint8)
        warp.reproject(rasterio.band(file, [1, 2, 3]), moved, dst_transform=place, dst_crs=crs)
    write_geotiff(path, moved.transpose(1, 2, 0), place, crs)


def found_on_map(detector, images):
    frame = api.predict(detector, images, mosaic=True).to_geodataframe().to_crs(UTM)
    return frame.centroid.get_coordinates().to_numpy()


def cut_at_random(folder, rng):
    def cuts(length):
        inner = rng.choice(np.arange(90, length - 80, 70), rng.integers(1, 3), replace=False)
        return itertools.pairwise([0, *np.sort(inner + rng.integers(0, 12, len(inner))), length])

    windows = [(x0, y0, x1, y1) for y0, y1 in cuts(400) for x0, x1 in cuts(600)]
    for number, window in zip(rng.permutation(len(windows)), windows, strict=True):
        kind, limits = rng.choice(["plain", "collar", "projected"]), (600, 400) * 2
        # A sheet that is warped loses the pixels on its very edge, so it overlaps its neighbours.
        overlap = rng.integers(2, 40, 4) * (rng.random() < 0.5 or kind == "projected")
        left, top, right, bottom = window = np.clip(window + overlap * (-1, -1, 1, 1), 0, limits)
        pixels, options = PIXELS, {}
        if kind == "collar":
            fill = int(rng.choice([0, 2, 253, 255]))
            pixels = np.full_like(PIXELS, fill)
            pixels[top:bottom, left:right] = PIXELS[top:bottom, left:right]
            window = np.clip(window + rng.integers(30, 80, 4) * (-1, -1, 1, 1), 0, limits)
            options = dict(nodata=fill) if rng.random() < 0.3 else {}
        offset = rng.uniform(-0.45, 0.45, 2) * (rng.random() < 0.7)
        path = write_sheet(folder / f"{number}.tif", window, pixels, offset, **options)
        if kind == "projected":
            reproject(path, rng.choice(OTHER_PROJECTIONS))


@pytest.mark.parametrize("seed", range(12))
def test_any_cutting_gives_the_objects_and_zone_totals_of_the_whole(tmp_path, seed):
    rng, sheets = np.random.default_rng(seed), tmp_path / "sheets"
    cut_at_random(sheets, rng)
    detector = model(int(rng.integers(100, 700)))
    assert_at(found_on_map(detector, sheets), on_map(CENTRES), slack=1)

    border = 33 + 37 * rng.integers(2, 13)  # Between two columns of objects.
    zones = polygons(tmp_path / "zones.gpkg", (0, 0, border, 400), (border, 0, 600, 400))
    counts = api.count(detector, sheets, zones=zones, mosaic=bool(seed % 2))
    west = (CENTRES[:, 0] < border).sum()
    assert [each.sum() for _, each in counts.zone_totals] == [west, len(CENTRES) - west]
    assert counts.covered == pytest.approx([1, 1], abs=0.02)


def test_a_corner_that_was_rounded_by_a_millimetre(tmp_path):
    write_sheet(tmp_path / "a.tif", (0, 0, 310, 400))
    write_sheet(tmp_path / "b.tif", (310, 0, 600, 400), offset=(-0.002, 0))
    assert_at(found_on_map(model(), tmp_path), on_map(CENTRES), 0.01)


@pytest.mark.parametrize("resolutions", [None, (0.5, 0.5), (0.5, 2)])
def test_the_finer_sheet_wins_and_keeps_its_detail(tmp_path, resolutions, caplog):
    write_sheet(tmp_path / "town.tif", (0, 0, 600, 400))
    for number in range(3):
        place = NORTH_UP @ Affine.translation(600 * number, 0) @ Affine.scale(4)
        write_geotiff(tmp_path / f"a{number}.tif", np.full((100, 150, 3), 70, np.uint8), place)
    assert_at(found_on_map(model(resolutions=resolutions), tmp_path), on_map(CENTRES), 0.01)
    assert "town.tif and " in caplog.text and "a0.tif mostly cover the same ground" in caplog.text


@pytest.mark.parametrize("in_vrt", [False, True])
def test_each_sheet_keeps_its_own_levels_and_mask(tmp_path, in_vrt):
    west, east = (0, 0, 292, 400), (292, 0, 600, 400)
    sheets = {
        write_sheet(tmp_path / "a.tif", west, PIXELS.astype("uint16") * 8): west,
        write_sheet(tmp_path / "b.tif", east, PIXELS.astype("uint16") * 256): east,
    }
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(tmp_path / "a.tif", "r+") as it:
        it.write_mask(np.tile(np.arange(292) > 144, (400, 1)))
    if in_vrt:
        write_vrt(tmp_path / "all.vrt", (600, 400), sheets, "UInt16")
    assert_at(found_on_map(model(), tmp_path), on_map(CENTRES[CENTRES[:, 0] > 144]), 0.3)


def test_sheets_far_apart_are_both_in_their_places(tmp_path):
    write_sheet(tmp_path / "in/a.tif", (0, 0, 600, 400))
    write_sheet(tmp_path / "in/b.tif", (0, 0, 600, 400), crs="EPSG:32648")
    api.predict(model(), tmp_path / "in", tmp_path, mosaic=True)
    layer, count = geopandas.read_file(tmp_path / "mosaic.gpkg"), len(CENTRES)
    for part, crs in ((layer[:count], UTM), (layer[count:], "EPSG:32648")):
        assert_at(part.to_crs(crs).centroid.get_coordinates().to_numpy(), on_map(CENTRES), 0.01)


def test_a_corridor_runs_only_the_windows_on_its_sheets(tmp_path):
    """Its sheets lie on a diagonal, and the rectangle round them is 40 times as large."""
    for step in range(40):
        place = NORTH_UP @ Affine.translation(95 * step, 95 * step)
        write_geotiff(tmp_path / f"{step}.tif", PIXELS[:95, :95], place)
    detector = model()
    assert len(found_on_map(detector, tmp_path)) == 40 * 9
    assert len(detector.runner.batches) < 40 * 6


def test_a_warped_vrt_is_read_unless_it_names_a_grid(tmp_path):
    sheet = write_sheet(tmp_path / "a.tif", (0, 0, 600, 400))
    shifted = "+proj=tmerc +lon_0=15 +k=0.9996 +x_0=600000 +datum=WGS84"
    with rasterio.open(sheet) as file, rasterio.vrt.WarpedVRT(file, crs=shifted) as warped:
        rasterio.shutil.copy(warped, path := tmp_path / "warped.vrt", driver="VRT")
    assert_at(found_on_map(model(), path), on_map(CENTRES), 0.3)

    option = '<Options><Option key="COORDINATE_OPERATION">+grids=a.tif</Option></Options>'
    path.write_text(path.read_text().replace("<SourceSRS>", f"{option}<SourceSRS>"))
    with pytest.raises(InputError, match="could read other sources"):
        model().detect(path)


def test_a_finer_scene_reaches_the_model_at_its_own_resolution(tmp_path):
    finer = cv2.resize(PIXELS, None, fx=1.25, fy=1.25, interpolation=cv2.INTER_CUBIC)
    path, detector = (
        write_geotiff(tmp_path / "a.tif", finer, NORTH_UP @ Affine.scale(0.8)),
        model(999),
    )
    assert_at(detector.detect(path), CENTRES * 1.25, 1)
    assert detector.runner.batches == [[(400, 600, 3)]]


def test_a_mosaic_has_one_layer_of_points(tmp_path):
    write_sheet(tmp_path / "in/a.tif", (0, 0, 310, 400))
    write_sheet(tmp_path / "in/b.tif", (310, 0, 600, 400))
    write_sheet(tmp_path / "in/apart.tif", (0, 0, 600, 400), offset=(0, 1000))
    api.count(model(), tmp_path / "in", tmp_path, mosaic=True, points=True)
    (layer,) = tmp_path.glob("points/*.gpkg")
    wanted = on_map(np.vstack([CENTRES, np.add(CENTRES, (0, 1000))]))
    assert_at(shapely.get_coordinates(geopandas.read_file(layer).geometry), wanted, 0.01)


def test_a_corridor_may_be_longer_than_an_image(tmp_path):
    for number in range(2):
        path, place = (
            tmp_path / f"in/{number}.tif",
            NORTH_UP @ Affine.translation(260_000 * number, 0),
        )
        write_geotiff(path, np.pad(PIXELS[:32], [(0, 0), (0, 259_400), (0, 0)]), place, nodata=0)
    counts = api.count(model(4096), tmp_path / "in", tmp_path / "out", mosaic=True)
    assert counts["mosaic"].sum() == 2 * 16


def test_a_black_sea_with_ships_is_not_a_collar(tmp_path):
    ships = PIXELS * (PIXELS > 170)
    write_sheet(tmp_path / "in/may.tif", (0, 0, 600, 400), ships)
    write_sheet(tmp_path / "in/october.tif", (0, 0, 600, 400), np.roll(ships, 18, axis=0))
    counts = api.count(
        model(), tmp_path / "in", zones=polygons(tmp_path / "z.gpkg", (0, 0, 600, 400))
    )
    assert (counts.zone_totals[0][1].sum(), counts.covered) == (len(CENTRES), [1])


@pytest.mark.parametrize("in_vrt", [False, True])
def test_two_dates_are_reported_however_they_are_cut(tmp_path, caplog, in_vrt):
    windows = dict(new=(0, 0, 600, 400), a=(0, 0, 300, 400), b=(300, 0, 600, 400))
    sheets = {write_sheet(tmp_path / f"{name}.tif", it): it for name, it in windows.items()}
    if in_vrt:
        write_vrt(tmp_path / "all.vrt", (600, 400), sheets)
    assert len(found_on_map(model(), tmp_path)) == len(CENTRES)
    assert "new.tif mostly cover the same ground" in caplog.text


def test_a_vrt_keeps_its_own_mask(tmp_path):
    sheet = write_sheet(tmp_path / "a.tif", whole := (0, 0, 600, 400))
    path = write_vrt(tmp_path / "all.vrt", (600, 400), {sheet: whole})
    write_geotiff(
        tmp_path / "all.vrt.msk", np.tile(np.uint8(np.arange(600) < 292), (400, 1))[..., None]
    )
    assert_at(model().detect(path), CENTRES[CENTRES[:, 0] < 292])


def test_a_sheet_that_is_too_coarse_is_refused_in_a_mosaic_too(tmp_path):
    write_sheet(tmp_path / "a.tif", (0, 0, 600, 400))
    write_geotiff(
        tmp_path / "b.tif", PIXELS, NORTH_UP @ Affine.translation(600, 0) @ Affine.scale(20)
    )
    with pytest.raises(api.SomeImagesFailed, match=r"b\.tif.*too far to resample"):
        api.count(model(), tmp_path, mosaic=True)


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_the_model_sees_north_up_however_the_scene_is_stored(tmp_path, turns, mirrored):
    view, shown = View(1, turns, mirrored), []
    origin, across, down = view.undone(np.array([[(0, 0)], [(1, 0)], [(0, 1)]]), 600, 400)[:, 0]
    place = NORTH_UP @ Affine(*np.column_stack([across - origin, down - origin, origin]).ravel())
    write_geotiff(tmp_path / "a.tif", view.of(PIXELS), place)
    detector = model_of(lambda tiles: shown.extend(tiles) or bright_blobs(tiles))
    assert_at(found_on_map(detector, tmp_path), on_map(CENTRES), 0.01)
    write_sheet(tmp_path / "b.tif", (0, 0, 9, 9))
    assert_at(found_on_map(detector, tmp_path), on_map(CENTRES), 0.01)
    assert len(shown) == 2 and all(np.array_equal(each, PIXELS) for each in shown)
