import numpy as np
import pytest

from rs_plugins.inference.sweep import sweep_all
from rs_plugins.tiling.density import totals
from rs_plugins.tiling.preprocessing import Preprocessing
from tests.layouts import write_geotiff
from tests.runners import model_of


def predicted_density(image, function, stride, preprocessing):
    def finish(density):
        return density._replace(pieces=list(density.pieces))

    def network(tile):
        # A network fills a cell that is partly padding as densely as the part that it can see.
        return function(tile) * stride**2 / brightness(np.full_like(tile, 255)).clip(min=1)

    model = model_of(
        lambda tiles: [*map(network, tiles)], preprocessing, kind="density", stride=stride
    )
    return sweep_all(model, [model.opener.anything(image)], finish)[0]


def brightness(tile):
    """Every white pixel is an object."""
    padded = np.pad(tile[..., 0] / 255, [(0, -side % 32) for side in tile.shape[:2]])
    return padded.reshape(1, -1, 8, padded.shape[1] // 8, 8).sum(axis=(2, 4))


def assembled(density):
    whole = np.zeros(density.shape)
    for row, column, (piece,) in density.pieces:
        whole[row : row + piece.shape[0], column : column + piece.shape[1]] += piece
    return whole


@pytest.mark.parametrize("size", [(333, 501), (64, 700), (256, 256), (5, 3)])
@pytest.mark.parametrize(("tile", "overlap"), [(128, 64), (100, 0), (96, 90)])
def test_every_pixel_counts_once(size, tile, overlap):
    image = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    whole = assembled(predicted_density(image, brightness, 8, Preprocessing(tile, overlap)))
    np.testing.assert_allclose(
        whole, brightness(image)[0, : whole.shape[0], : whole.shape[1]], 1e-6
    )
    assert whole.sum() == pytest.approx(image[..., 0].sum() / 255)


@pytest.mark.parametrize("zoom", [0.3, 0.62, 1.7])
def test_so_it_does_when_zoomed(zoom):
    scene = np.full((777, 1001, 3), 255, np.uint8)
    density = predicted_density(scene, brightness, 8, Preprocessing(128, 64, zoom=zoom))
    assert 8 / density.cell == pytest.approx(zoom, rel=0.02)
    assert assembled(density).sum() * (density.cell / 8).prod() == pytest.approx(
        777 * 1001, rel=0.003
    )


def test_no_data_counts_nothing_and_black_is_not_no_data(tmp_path):
    pixels = np.zeros((64, 400, 1), "uint8")
    pixels[:, 100:] = 7
    path = write_geotiff(tmp_path / "a.tif", pixels, nodata=7)
    density = predicted_density(
        path, lambda tile: brightness(tile | 255), 8, Preprocessing(128, 64)
    )
    assert totals(density, 1) == [64 * 100]
