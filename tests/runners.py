"""Models whose network is a plain function."""

import cv2
import numpy as np
from scipy.spatial import KDTree

from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.shapes import upright_quads
from rs_plugins.inference.card import ModelCard
from rs_plugins.inference.model import Model
from rs_plugins.tiling.preprocessing import Preprocessing


class FunctionRunner:
    def __init__(self, function, batch_pixels):
        self.function, self.batch_pixels, self.batches = function, batch_pixels, []

    def __call__(self, tiles):
        self.batches.append([tile.shape for tile in tiles])
        return self.function(tiles)


def model_of(function, preprocessing=None, batch_pixels=0, classes=("a", "b", "c"), **card):
    card = ModelCard(classes, preprocessing=preprocessing or Preprocessing(), **card)
    return Model(card, FunctionRunner(function, batch_pixels))


def bright_blobs(tiles):
    """A detector of bright patches, whose class is their reddest, greenest or bluest channel."""
    found = []
    for tile in tiles:
        count, _, stats, centres = cv2.connectedComponentsWithStats(
            (tile.max(axis=2) > 170).astype(np.uint8)
        )
        bounds = np.hstack([stats[1:, :2], stats[1:, :2] + stats[1:, 2:4]])
        labels = [tile[int(y), int(x), :3].argmax() for x, y in centres[1:count]]
        found.append(Objects.of(upright_quads(bounds), np.array(labels, int), 0.9))
    return found


def blob_model(tile_size=128, tile_overlap=48, **options):
    tiles = Preprocessing(tile_size=tile_size, tile_overlap=tile_overlap)
    return model_of(bright_blobs, tiles, **options)


def field_of_blobs(width, height, step=37):
    """Ground with a bright 12 x 8 patch every `step` pixels, and the patches' centres."""
    pixels = np.random.default_rng(0).integers(40, 110, (height, width, 3), np.uint8)
    corners = [(x, y) for y in range(9, height - 12, step) for x in range(9, width - 16, step)]
    for x, y in corners:
        pixels[y : y + 8, x : x + 12] = (230, 200, 180)
    return pixels, np.add(corners, (6, 4))


def assert_at(found, centres, slack=0.6):
    """One detection at each centre, and no other."""
    found = getattr(found, "centres", found)
    assert len(found) == len(centres)
    assert KDTree(found).query(centres)[0].max() <= slack
