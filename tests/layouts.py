"""Small files in the layouts that users bring."""

import numpy as np
import rasterio
import shapely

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


def write_vrt(path, size, sheets, kind="Byte"):
    """`sheets` gives each file's left, top, right and bottom in the VRT, which is on NORTH_UP."""

    def source(band, sheet, left, top, right, bottom):
        sides = f'xSize="{right - left}" ySize="{bottom - top}"'
        return (
            f'<SimpleSource><SourceFilename relativeToVRT="1">{sheet.name}</SourceFilename>'
            f'<SourceBand>{band}</SourceBand><SrcRect xOff="0" yOff="0" {sides}/>'
            f'<DstRect xOff="{left}" yOff="{top}" {sides}/></SimpleSource>'
        )

    bands = "".join(
        f'<VRTRasterBand dataType="{kind}" band="{band}">'
        f"{''.join(source(band, sheet, *window) for sheet, window in sheets.items())}"
        "</VRTRasterBand>"
        for band in (1, 2, 3)
    )
    path.write_text(
        f'<VRTDataset rasterXSize="{size[0]}" rasterYSize="{size[1]}"><SRS>{UTM}</SRS>'
        f"<GeoTransform>{','.join(map(str, NORTH_UP.to_gdal()))}</GeoTransform>{bands}</VRTDataset>"
    )
    return path


def on_map(points):
    return np.column_stack(NORTH_UP @ tuple(np.transpose(points)))


def polygons(path, *bounds, **fields):
    """A layer in degrees, of rectangles that are given in NORTH_UP's pixels."""
    import geopandas  # The core's tests also run where it is not installed.

    shapes = [shapely.transform(shapely.box(*each), on_map) for each in bounds]
    geopandas.GeoDataFrame(fields, geometry=shapes, crs=UTM).to_crs(4326).to_file(path)
    return path
