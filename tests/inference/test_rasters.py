"""A scene gives the same objects however it is stored."""

import cv2
import numpy as np
import pytest
import rasterio
import rasterio.shutil
from rasterio.enums import ColorInterp

from rs_plugins import api
from rs_plugins.errors import InputError
from rs_plugins.imagery import raster
from rs_plugins.imagery.scene import read_image
from rs_plugins.tiling.preprocessing import Preprocessing
from tests.layouts import NORTH_UP, write_geotiff
from tests.runners import assert_at, blob_model, bright_blobs, field_of_blobs, model_of

PIXELS, CENTRES = field_of_blobs(300, 260)
DEEP = PIXELS.astype("uint16") * 12 + 900


def found_in(path, **options):
    found = blob_model().detect(path, **options)
    assert set(found.labels) <= {0}, "red is no longer the brightest band"
    return found


@pytest.mark.parametrize(
    ("dtype", "fill", "margin"),
    [("uint16", 0, 150), ("int16", -9999, 40), ("uint16", 65535, 2), ("float32", -3.4e38, 30)],
)
def test_an_undeclared_collar_is_no_data(tmp_path, dtype, fill, margin):
    pixels = np.pad(DEEP.astype(dtype), [(margin, 0), (margin, 0), (0, 0)], constant_values=fill)
    assert_at(found_in(write_geotiff(tmp_path / "a.tif", pixels)), CENTRES + margin)


def test_a_saturated_object_is_not_fill(tmp_path):
    pixels = np.pad(DEEP, [(0, 0), (4, 0), (0, 0)], constant_values=4095)
    pixels[9:17, 13:25] = 4095
    assert_at(found_in(write_geotiff(tmp_path / "a.tif", pixels)), np.add(CENTRES, (4, 0)))


def test_stuck_pixels_change_nothing(tmp_path):
    pixels = DEEP.copy()
    pixels[np.random.default_rng(1).random(pixels.shape) < 0.003] = 65535
    found = blob_model().detect(write_geotiff(tmp_path / "a.tif", pixels))
    assert_at(found[found.areas > 50], CENTRES, 1)


@pytest.mark.parametrize(("bands", "value"), [(1, 65535), (1, 9000), (3, 65535), (3, 9000)])
def test_an_object_of_one_pixel_is_not_mended_away(tmp_path, bands, value):
    """Such as a radar target, a warm animal or a small boat."""
    pixels = np.random.default_rng(0).integers(900, 1100, (99, 99, bands), "uint16")
    pixels[40, 60] = value
    assert read_image(write_geotiff(tmp_path / "a.tif", pixels))[40, 60].tolist() == [255] * 3


def test_thermal_counts_far_above_zero(tmp_path):
    smooth = cv2.blur(PIXELS[..., 0], (3, 3)).astype("uint16")
    found = blob_model().detect(write_geotiff(tmp_path / "a.tif", 51_200 + 4 * smooth[..., None]))
    assert_at(found, CENTRES)


def test_land_beside_open_water_is_not_burnt_out(tmp_path):
    rng = np.random.default_rng(0)
    pixels = rng.normal(300, 10, (200, 200, 3)).astype("uint16")
    pixels[:, 140:] = rng.integers(800, 3000, (200, 60, 1))
    assert (read_image(write_geotiff(tmp_path / "a.tif", pixels))[:, 140:] == 255).mean() < 0.05


def test_an_opaque_alpha_band_is_not_infrared(tmp_path):
    model = model_of(bright_blobs, Preprocessing(bands=[1, 2, 3, 4], band_layouts=["4 bands"]))
    rgba = np.dstack([PIXELS, np.full_like(PIXELS[..., 0], 255)])
    for image in (rgba, write_geotiff(tmp_path / "a.tif", rgba, photometric="RGB", alpha="YES")):
        with pytest.raises(InputError, match=r"Band 4 of .* is transparency"):
            model.detect(image)


def test_a_wide_striped_file_is_decoded_once(tmp_path, monkeypatch):
    path, rows, ranges = (
        write_geotiff(tmp_path / "a.tif", PIXELS, compress="lzw"),
        [],
        raster._ranges,
    )
    monkeypatch.setattr(raster, "CACHE_BYTES", 1000)
    monkeypatch.setattr(raster, "_ranges", lambda it: rows.append(it[3] - it[1]) or ranges(it))
    assert_at(found_in(path), CENTRES)
    assert sum(rows) == len(PIXELS)


def test_a_cloud_hides_only_what_is_under_it(tmp_path, caplog):
    pixels = np.vstack([DEEP, DEEP[:40] // 2 + 30_000])
    found = blob_model().detect(write_geotiff(tmp_path / "a.tif", pixels))
    assert_at(found[found.centres[:, 1] < 260], CENTRES)
    assert "a stretch is estimated" in caplog.text


def test_side_files_mark_no_data(tmp_path):
    path = write_geotiff(tmp_path / "a.tif", PIXELS)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(path, "r+") as file:
        file.write_mask(np.tile(np.arange(300) < 150, (260, 1)))
    assert_at(found_in(path), CENTRES[CENTRES[:, 0] < 150])

    pixels = DEEP.copy()
    pixels[100:118, 50:250] = 4000
    path = write_geotiff(tmp_path / "b.tif", pixels)
    bands = "".join(
        f'<PAMRasterBand band="{band}"><NoDataValue>4000</NoDataValue></PAMRasterBand>'
        for band in (1, 2, 3)
    )
    (tmp_path / "b.tif.aux.xml").write_text(f"<PAMDataset>{bands}</PAMDataset>")
    assert_at(found_in(path), CENTRES)


def test_a_side_file_cannot_open_another_source(tmp_path):
    other = write_geotiff(tmp_path / "elsewhere/other.tif", np.zeros((260, 300, 1), "uint8"))
    (tmp_path / "a.tif.msk").write_text(
        '<VRTDataset rasterXSize="300" rasterYSize="260"><Metadata>'
        '<MDI key="INTERNAL_MASK_FLAGS_1">2</MDI></Metadata>'
        f'<VRTRasterBand dataType="Byte" band="1"><SimpleSource><SourceFilename>{other}'
        "</SourceFilename></SimpleSource></VRTRasterBand></VRTDataset>"
    )
    with pytest.raises(InputError, match=r"a\.tif\.msk"):
        found_in(write_geotiff(tmp_path / "b.tif", PIXELS).rename(tmp_path / "a.tif"))


def test_alpha_may_follow_any_number_of_bands_and_graded_alpha_is_data(tmp_path):
    alpha = np.repeat(np.uint8([255, 0]), [140, 120])[:, None].repeat(300, axis=1)
    path = write_geotiff(tmp_path / "a.tif", np.dstack([PIXELS, PIXELS[..., :2], alpha]))
    with rasterio.open(path, "r+") as file:
        file.colorinterp = [*file.colorinterp[:5], ColorInterp.alpha]
    assert_at(found_in(path, bands=[1, 2, 3]), CENTRES[CENTRES[:, 1] < 140])
    infrared = np.dstack([PIXELS, PIXELS[..., 1] * (alpha > 0)])
    path = write_geotiff(tmp_path / "b.tif", infrared, photometric="RGB", alpha="YES")
    assert_at(found_in(path), CENTRES)


def test_bands_are_found_by_name_or_asked_for(tmp_path):
    path = write_geotiff(tmp_path / "a.tif", np.dstack([DEEP[..., ::-1], DEEP[..., 2]]))
    with pytest.raises(InputError, match="--bands"):
        found_in(path)
    with rasterio.open(path, "r+") as file:
        file.descriptions = "Blue", "GREEN", "red", "nir"
    assert_at(found_in(path), CENTRES)
    assert_at(found_in(path, bands=["red", "green", "blue"]), CENTRES)


def test_oblong_pixels_are_made_square(tmp_path):
    model = blob_model(512)
    place = NORTH_UP @ rasterio.Affine.scale(1, 0.5)
    found = model.detect(write_geotiff(tmp_path / "a.tif", PIXELS.repeat(2, axis=0), place))
    height, width, _ = model.runner.batches[0][0]
    assert height / width == pytest.approx(260 / 300, abs=0.01)
    assert_at(found, CENTRES * (1, 2), 1)


def test_other_drivers_are_read_and_no_file_is_passed_over(tmp_path, caplog):
    source = write_geotiff(tmp_path / "a.tif", PIXELS)
    (folder := tmp_path / "scenes").mkdir()
    rasterio.shutil.copy(source, folder / "b.img", driver="HFA")
    rasterio.shutil.copy(source, folder / "c.NTF", driver="NITF", ICORDS="N")
    (folder / "d.sid").write_bytes(b"msid")
    found = api.predict(blob_model(), folder)
    assert sorted(found) == ["b", "c"] and "d.sid" in caplog.text
    for each in found.values():
        assert_at(each, CENTRES)


def test_an_overlap_too_small_to_join_objects_is_refused():
    with pytest.raises(InputError, match="--tile-overlap 32 or more"):
        blob_model().with_tiles(128, 0)


@pytest.mark.parametrize(
    ("dtype", "step"), [("uint16", 257), ("uint16", 256), ("float32", 1 / 255)]
)
def test_eight_bit_values_in_a_deeper_type_are_restored(tmp_path, dtype, step):
    path = write_geotiff(tmp_path / "a.tif", (PIXELS.astype(float) * step).astype(dtype))
    assert np.array_equal(read_image(path), PIXELS)
