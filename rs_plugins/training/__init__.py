"""A plan from a config and a dataset, and the ways to carry it out."""

from rs_plugins.progress import import_quietly

import_quietly("mmengine")
import_quietly("mmdet.datasets", "mmrotate.datasets")
