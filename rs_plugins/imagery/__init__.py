"""Scenes: windows, valid pixels, bands, radiometry, georeferencing and mosaics."""
