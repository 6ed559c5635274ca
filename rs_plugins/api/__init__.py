"""What a Python user calls: train, test, load a model, predict."""

from rs_plugins.api.model import Model, load_model
from rs_plugins.api.prediction import predict
from rs_plugins.api.results import Prediction, SomeImagesFailed
from rs_plugins.api.training import test, train

__all__ = ["Model", "Prediction", "SomeImagesFailed", "load_model", "predict", "test", "train"]
