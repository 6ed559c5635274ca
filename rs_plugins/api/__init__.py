"""What a Python user calls. torch is imported only by a call that needs it."""

from rs_plugins.api.counting import Counts, count
from rs_plugins.api.jobs import SomeImagesFailed
from rs_plugins.api.loading import export, load_model
from rs_plugins.api.prediction import Prediction, predict
from rs_plugins.api.reviewing import review
from rs_plugins.api.training import test, train
from rs_plugins.inference.model import Model
from rs_plugins.scoring.review import Review

__all__ = [
    "Counts",
    "Model",
    "Prediction",
    "Review",
    "SomeImagesFailed",
    "count",
    "export",
    "load_model",
    "predict",
    "review",
    "test",
    "train",
]
