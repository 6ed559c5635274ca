"""Small files in the layouts that users bring."""

import numpy as np
import rasterio

from rs_plugins.imagery.drawing import write_png

UTM = "EPSG:32633"
NORTH_UP = rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 5_000_000)


def write_geotiff(path, pixels, transform=NORTH_UP, crs=UTM, **options):
    height, width, count = pixels.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    place = dict(transform=transform, crs=crs, dtype=pixels.dtype)
    with rasterio.open(path, "w", "GTiff", width, height, count, **place, **options) as file:
        file.write(pixels.transpose(2, 0, 1))
    return path


def write_files(root, files):
    """Text files as given. A size stands for a grey image."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, tuple):
            write_png(root / name, np.full((*content[::-1], 3), 90, np.uint8))
        else:
            (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root
