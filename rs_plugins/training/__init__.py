"""Training: a plan is made from a config and a dataset, and then carried out."""

from rs_plugins.progress import import_quietly

import_quietly("mmengine")
import_quietly("mmdet.datasets", "mmrotate.datasets")
