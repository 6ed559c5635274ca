"""Datasets, transforms, loops, metrics and the torch runner: adapters for MMEngine."""

from rs_plugins.progress import import_quietly

import_quietly("mmengine")
import_quietly("mmdet.models", "mmrotate.models")
