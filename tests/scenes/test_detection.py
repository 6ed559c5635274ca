import cv2
import numpy as np
import pytest

from rs_plugins.formats.objects import Objects
from rs_plugins.scenes.detection import detect_scene
from rs_plugins.scenes.tiling import tile_windows


def test_the_last_tile_slides_back():
    assert tile_windows(250, 60, 100, 20).tolist() == [
        [0, 0, 100, 60],
        [80, 0, 180, 60],
        [150, 0, 250, 60],
    ]
    assert tile_windows(100, 100, 100, 20).tolist() == [[0, 0, 100, 100]]


def visible_parts(tile):
    _, _, stats, _ = cv2.connectedComponentsWithStats(np.ascontiguousarray(tile[..., 0]))
    return Objects.of([[x, y, x + w, y, x + w, y + h, x, y + h] for x, y, w, h, _ in stats[1:]])


@pytest.mark.parametrize("seed", range(3))
def test_an_object_on_a_border_comes_out_once_and_whole(seed):
    rng, scene = np.random.default_rng(seed), np.zeros((500, 730, 3), np.uint8)
    for top in range(0, 500, 43):
        for left in range(0, 730, 43):
            scene[top : top + rng.integers(1, 41), left : left + rng.integers(1, 41)] = 1
    tiled = detect_scene(scene, visible_parts, tile_size=128, overlap=40)
    assert sorted(tiled.quads.tolist()) == sorted(visible_parts(scene).quads.tolist())
