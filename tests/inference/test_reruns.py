"""A rerun uses only what is still true, and no run harms an input or another run."""

import os
from dataclasses import replace

import numpy as np
import pytest
import rasterio
import rasterio.shutil

from rs_plugins import api
from rs_plugins.errors import InputError
from rs_plugins.formats.results.counts import density_geotiff
from rs_plugins.imagery.finding import find_images
from rs_plugins.imagery.georeference import read_georeference
from tests.layouts import polygons, write_geotiff, write_vrt
from tests.runners import FunctionRunner, assert_at, blob_model, bright_blobs, field_of_blobs

PIXELS, CENTRES = field_of_blobs(300, 200)


def rerun_after(change, folder, **options):
    """A broken file leaves the first run unfinished. Returns the second's result and its model."""
    (folder / "in/broken.tif").write_text("broken")
    with pytest.raises(api.SomeImagesFailed):
        api.predict(blob_model(), folder / "in", folder / "out")
    (folder / "in/broken.tif").unlink()
    change()
    model = blob_model()
    return api.predict(model, folder / "in", folder / "out", **options)["a"], model


@pytest.mark.parametrize("overwrite", [False, True])
def test_overwrite_starts_afresh(tmp_path, overwrite):
    write_geotiff(tmp_path / "in/a.tif", PIXELS)
    found, model = rerun_after(lambda: None, tmp_path, overwrite=overwrite)
    assert_at(found, CENTRES)
    assert bool(model.runner.batches) == overwrite


def test_a_new_sheet_of_a_vrt_is_read_even_with_the_old_size_and_time(tmp_path):
    sheet = write_geotiff(tmp_path / "in/sheet.tif", np.full_like(PIXELS, 60))
    write_vrt(tmp_path / "in/a.vrt", (300, 200), {sheet: (0, 0, 300, 200)})
    before = sheet.stat()

    def change():
        os.utime(write_geotiff(sheet, PIXELS), ns=(before.st_atime_ns, before.st_mtime_ns))

    assert_at(rerun_after(change, tmp_path)[0], CENTRES)


def test_a_new_mask_is_read(tmp_path):
    path = write_geotiff(tmp_path / "in/a.tif", PIXELS)
    mask = np.tile(np.uint8(255) * (np.arange(300) < 150), (200, 1))[..., None]
    found, _ = rerun_after(lambda: write_geotiff(path.with_suffix(".tif.msk"), mask), tmp_path)
    assert_at(found, CENTRES[CENTRES[:, 0] < 150])


def test_two_runs_cannot_share_a_folder(tmp_path):
    scene, out = write_geotiff(tmp_path / "a.tif", PIXELS[:99, :99]), tmp_path / "out"

    def starting_another(tiles):
        with pytest.raises(InputError, match="Another run is writing"):
            api.count(blob_model(), scene, out, overwrite=True)
        return bright_blobs(tiles)

    model = replace(blob_model(), runner=FunctionRunner(starting_another, 0))
    assert len(api.predict(model, scene, out)["a"]) == 9
    assert api.count(blob_model(), scene, out)["a"].sum() == 9


def test_an_input_is_not_replaced_even_with_overwrite(tmp_path):
    scene = write_geotiff(tmp_path / "a.tif", PIXELS)
    zones, area = (polygons(tmp_path / it, (0, 0, 99, 99)) for it in ("zones.gpkg", "a.geojson"))
    with pytest.raises(InputError, match=r"zones\.gpkg is an input"):
        api.count(blob_model(), scene, tmp_path, zones=zones, overwrite=True)
    with pytest.raises(InputError, match=r"a\.geojson is an input"):
        api.predict(blob_model(), scene, tmp_path, format="geojson", area=area, overwrite=True)


def test_our_own_pictures_and_density_maps_are_not_scenes(tmp_path):
    write_geotiff(tmp_path / "a.tif", PIXELS)
    api.predict(blob_model(), tmp_path, tmp_path / "found", draw=True)
    api.count(blob_model(), tmp_path, tmp_path / "counts", draw=True)
    (tmp_path / "counts/density").rename(tmp_path / "renamed")
    assert list(api.count(blob_model(), tmp_path)) == ["a"]


@pytest.mark.parametrize(
    ("driver", "suffix"),
    [
        *dict(ENVI="dat", EHdr="bil", RST="rst", HFA="img", NITF="ntf", PCIDSK="pix").items(),
        *dict(PNM="ppm", KRO="kro", RMF="rsw", JP2OpenJPEG="jp2", WEBP="webp").items(),
        *dict(netCDF="nc", SAGA="sdat", AAIGrid="asc", GIF="gif", GSBG="grd").items(),
    ],
)
def test_a_file_that_is_shorter_than_its_header_says_is_refused(tmp_path, driver, suffix):
    path = tmp_path / f"cut.{suffix}"
    bands = 1 if driver in ("netCDF", "SAGA", "AAIGrid", "GIF", "GSBG") else 3
    source = write_geotiff(tmp_path / "a.tif", PIXELS[..., :bands])
    rasterio.shutil.copy(source, path, driver=driver)
    assert len(blob_model().detect(path)) == len(CENTRES)
    os.truncate(path, int(path.stat().st_size * 0.7))
    with pytest.raises(InputError, match=f"cut.{suffix}"):
        blob_model().detect(path)


def test_a_large_density_map_is_not_a_scene(tmp_path):
    place, path = read_georeference(write_geotiff(tmp_path / "a.tif", PIXELS)), tmp_path / "b.tif"
    with density_geotiff(path, place, np.full(2, 8), (9000, 9000), ["a"]) as write:
        write(0, 0, np.ones((1, 9, 9), np.float32))
    assert list(find_images([tmp_path])) == ["a"]
