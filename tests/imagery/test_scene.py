import tracemalloc

import cv2
import numpy as np
import pytest
import rasterio
from PIL import Image

from rs_plugins.errors import InputError
from rs_plugins.imagery import scene as scenes
from rs_plugins.imagery.exif import ExifFrame
from rs_plugins.imagery.finding import find_images
from rs_plugins.imagery.scene import open_scene, read_image
from tests.layouts import write_geotiff

RGB = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P", "1"])
@pytest.mark.parametrize("suffix", ["png", "TIF", "bmp"])
def test_agrees_with_pillow(tmp_path, suffix, mode):
    picture = Image.fromarray(RGB).convert(mode)
    picture.save(path := tmp_path / f"é a.{suffix}")
    assert np.array_equal(read_image(path), picture.convert("RGB"))


def test_the_content_decides_the_format(tmp_path):
    Image.new("RGB", (16, 8), (200, 50, 10)).save(path := tmp_path / "a.png", "JPEG")
    assert np.abs(read_image(path).astype(int) - (200, 50, 10)).max() < 4


@pytest.mark.parametrize(("dtype", "top"), [("uint16", 2000), ("float32", 0.01)])
def test_deep_pixels_use_the_whole_range(tmp_path, dtype, top):
    ramp = np.tile(np.linspace(0, top, 256), (64, 1)).astype(dtype)
    # A whole edge at the lowest or the highest value would be fill.
    ramp[2:] = np.roll(ramp[2:], 128, axis=1)
    ramp[0, 100] = 65535
    place = dict(transform=rasterio.Affine.scale(2), nodata=65535)
    with rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", 256, 64, 1, dtype=dtype, **place
    ) as raster:
        raster.write(ramp, 1)
    image = read_image(tmp_path / "a.tif")
    assert np.abs(image[1, :, 2] - np.arange(256)).max() <= 1
    assert image[0, 100].tolist() == [0, 0, 0]


@pytest.mark.parametrize("share", [0, 0.6])
@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".bmp"])
def test_a_truncated_file_is_refused(tmp_path, suffix, share):
    data = cv2.imencode(suffix, RGB)[1].tobytes()
    (path := tmp_path / f"cut{suffix}").write_bytes(data[: int(len(data) * share)])
    with pytest.raises(InputError, match=f"cut{suffix} is not a readable image"):
        read_image(path)


def test_an_image_cannot_point_at_other_files(tmp_path):
    (path := tmp_path / "a.tif").write_text(
        '<VRTDataset rasterXSize="2" rasterYSize="2">'
        '<VRTRasterBand dataType="Byte" band="1"/></VRTDataset>'
    )
    with pytest.raises(InputError, match="not a readable image"):
        read_image(path)


def test_finding_images(tmp_path):
    (tmp_path / "part").mkdir()
    (tmp_path / "part/loop").symlink_to(tmp_path)
    for name in ("a.1.PNG", "part/b.jpg", "._a.png", "notes.txt"):
        (tmp_path / name).touch()
    assert list(find_images([tmp_path, tmp_path / "part/b.jpg"])) == ["a.1", "b"]
    (tmp_path / "b.tif").touch()
    assert list(find_images([tmp_path])) == ["a.1", "b", "part-b"]
    (tmp_path / "b.png").touch()
    with pytest.raises(InputError, match="have the same name"):
        find_images([tmp_path])


def test_windows_share_the_scenes_one_stretch(tmp_path):
    ramp = np.tile(np.linspace(100, 4000, 600), (40, 1)).astype("uint16")
    write_geotiff(tmp_path / "a.tif", ramp[..., None])
    with open_scene(tmp_path / "a.tif") as raster:
        halves = [raster.picture((left, 0, left + 300, 40)) for left in (0, 300)]
    assert np.array_equal(np.hstack(halves), read_image(tmp_path / "a.tif"))
    assert abs(int(halves[0].max()) - 127) <= 1


@pytest.mark.parametrize("zoom", [0.2, 0.7, 1, 2])
def test_reading_in_strips_changes_little(tmp_path, monkeypatch, zoom):
    smooth = cv2.resize(RGB[:6, :8], (400, 300), interpolation=cv2.INTER_CUBIC)
    write_geotiff(tmp_path / "a.tif", smooth)
    with open_scene(tmp_path / "a.tif") as raster:
        whole = raster.picture(zoom=zoom)
        monkeypatch.setattr(scenes, "_STRIP_PIXELS", 20_000)
        assert np.abs(raster.picture(zoom=zoom).astype(int) - whole).max() <= (
            0 if zoom == 1 else 4
        )


def test_bands_are_chosen_or_refused(tmp_path):
    write_geotiff(
        path := tmp_path / "a.tif", np.broadcast_to(np.arange(1, 9, dtype="uint8"), (4, 4, 8))
    )
    with open_scene(path, [5, 3, 2]) as raster:
        assert raster.picture()[0, 0].tolist() == [5, 3, 2]
    with pytest.raises(InputError, match="from 1 to 8"), open_scene(path, [9]):
        pass


def test_no_data_is_black_and_one_dark_band_is_not_no_data(tmp_path):
    pixels = np.array([[(255, 255, 255), (255, 9, 9)]], "uint8")
    write_geotiff(tmp_path / "a.tif", pixels, nodata=255)
    assert read_image(tmp_path / "a.tif").tolist() == [[[0, 0, 0], [255, 9, 9]]]


def test_a_fourth_band_is_transparency_unless_it_is_chosen(tmp_path):
    write_geotiff(path := tmp_path / "a.tif", np.array([[(7, 8, 9, 0), (7, 8, 9, 200)]], "uint8"))
    assert read_image(path).tolist() == [[[0, 0, 0], [7, 8, 9]]]
    with open_scene(path, [4, 1, 2]) as raster:
        assert raster.picture().tolist() == [[[0, 7, 8], [200, 7, 8]]]


def test_a_large_progressive_jpeg_is_read(tmp_path):
    """Its coefficients take 550 MB."""
    image = Image.new("RGB", (10_000, 9_100), (60, 80, 100))
    image.save(tmp_path / "a.jpg", progressive=True, subsampling=0)
    with open_scene(tmp_path / "a.jpg") as scene:
        assert np.abs(scene.picture((0, 0, 1, 1)).astype(int) - (60, 80, 100)).max() < 3


def test_looking_for_an_orientation_does_not_read_a_raster(tmp_path):
    path = write_geotiff(tmp_path / "a.tif", np.zeros((2000, 2000, 6), "uint16"))
    ExifFrame(path)  # The imports are not measured.
    tracemalloc.start()
    assert ExifFrame(path).orientation == 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 20
