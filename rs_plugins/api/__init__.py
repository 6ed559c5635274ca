"""What a Python user calls: train, test, load a model, predict, count."""

from rs_plugins.api.batches import SomeImagesFailed
from rs_plugins.api.counting import Counts, count
from rs_plugins.api.model import Model, load_model
from rs_plugins.api.prediction import predict
from rs_plugins.api.results import Prediction
from rs_plugins.api.training import test, train

__all__ = [
    "Counts",
    "Model",
    "Prediction",
    "SomeImagesFailed",
    "count",
    "load_model",
    "predict",
    "test",
    "train",
]
