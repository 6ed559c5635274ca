"""Plugins for MMRotate and MMDetection that find and count objects in aerial images.

Importing this package makes its names usable in configs, and does nothing else.
"""

from rs_plugins.registry import register_all

__version__ = "0.1.0"

register_all()
