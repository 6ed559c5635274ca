"""Models whose network is a plain function."""

from rs_plugins.inference.card import ModelCard
from rs_plugins.inference.model import Model
from rs_plugins.scenes.preprocessing import Preprocessing


class FunctionRunner:
    def __init__(self, function, batch_pixels):
        self.function, self.batch_pixels, self.batches = function, batch_pixels, []

    def __call__(self, tiles):
        self.batches.append([tile.shape for tile in tiles])
        return self.function(tiles)


def model_of(function, preprocessing=None, batch_pixels=0, classes=("a", "b", "c"), **card):
    card = ModelCard(classes, preprocessing=preprocessing or Preprocessing(), **card)
    return Model(card, FunctionRunner(function, batch_pixels))
