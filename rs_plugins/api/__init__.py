"""What a Python user calls. torch is imported only by a call that needs it."""

from rs_plugins.api.counting import Counts, count
from rs_plugins.api.evaluation import review, test
from rs_plugins.api.loading import export, load_model
from rs_plugins.api.prediction import Prediction, predict
from rs_plugins.api.sampling import Estimates, Total, estimate, sample
from rs_plugins.api.survey import SomeImagesFailed
from rs_plugins.api.training import train
from rs_plugins.inference.detected import Detected
from rs_plugins.inference.model import Model
from rs_plugins.inference.options import Options
from rs_plugins.scoring.review import Review

__all__ = [
    "Counts",
    "Detected",
    "Estimates",
    "Model",
    "Options",
    "Prediction",
    "Review",
    "SomeImagesFailed",
    "Total",
    "count",
    "estimate",
    "export",
    "load_model",
    "predict",
    "review",
    "sample",
    "test",
    "train",
]
