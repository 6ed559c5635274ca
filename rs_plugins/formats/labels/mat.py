"""Points in RSOC's and ShanghaiTech's MATLAB files."""

from collections.abc import Iterator

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.files.text import check_size, coordinates
from rs_plugins.formats.labels.label_file import ImageRecord, LabelFile, LabelFormat
from rs_plugins.formats.labels.record import DEFAULT_CLASS, Labels


def _read(source: LabelFile) -> Iterator[ImageRecord]:
    from scipy.io import loadmat  # Slow to import, and seldom needed.

    check_size(source.path)
    try:
        content = loadmat(source.path, variable_names=("center", "image_info"))
        points = content["center"] if "center" in content else content["image_info"][0, 0][0, 0][0]
        points = np.asarray(points[0, 0] if points.dtype == object else points, np.float64)
        shape = len(points) if points.size else 0, 2
        points = np.reshape(coordinates(points.ravel().tolist()), shape)
    except Exception:  # A damaged file can fail in any way inside scipy.
        raise InputError(
            f"{source.path} cannot be read. It must be a MATLAB 5 to 7 file with x, y rows in "
            "`center` or `image_info`."
        ) from None
    yield ImageRecord(Labels.of(np.tile(points, 4), [DEFAULT_CLASS] * len(points)))


FORMAT = LabelFormat(
    "points in a .mat file",
    (".mat",),
    lambda source: True,
    _read,
    unlisted_are_background=True,
    applies_exif_rotation=False,
)
