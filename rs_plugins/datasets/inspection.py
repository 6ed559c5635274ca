"""Reading every image of a dataset, to find damaged files and learn what relates the images."""

import hashlib
import logging
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from rs_plugins.datasets.dataset import Dataset, ImageInfo, ImageInfos
from rs_plugins.datasets.keypoints import keypoints_of, working_size
from rs_plugins.datasets.similarity import SIDE, texture_of
from rs_plugins.files.findings import Findings
from rs_plugins.formats.labels.dota import noted_resolution
from rs_plugins.formats.labels.record import LabelledImage
from rs_plugins.imagery.exif import exposure_of
from rs_plugins.imagery.georeference import find_georeference
from rs_plugins.imagery.raster import Raster, open_raster

_PIXELS_AT_ONCE = 1 << 23


def thread_map(work: Callable, items: Sequence) -> list:
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        return list(pool.map(work, items))


def _resized(grey: np.ndarray, width: int, height: int) -> np.ndarray:
    from PIL import Image

    return np.asarray(Image.fromarray(grey).resize((width, height), Image.Resampling.HAMMING))


def _digest_and_thumbnail(raster: Raster) -> tuple[bytes, np.ndarray]:
    """Of the first three bands. A grey image hashes the same as its RGB copy."""
    width, height = working_size(raster.width, raster.height)
    digest, strips = hashlib.sha256(b"%d" % raster.width), []
    count = len(raster.layout.tagged)
    rows = max(256, _PIXELS_AT_ONCE // raster.width // count // 256 * 256)
    for top in range(0, raster.height, rows):
        window = 0, top, raster.width, min(top + rows, raster.height)
        values = raster.values(range(1, count + 1), window)
        if raster.palette is not None:
            values = raster.palette[values[0]].transpose(2, 0, 1)
        colours = values[[0, 0, 0] if len(values) < 3 else [0, 1, 2]]
        for band in colours.transpose(1, 0, 2):
            digest.update(np.ascontiguousarray(band).data)
        with np.errstate(over="ignore", invalid="ignore"):
            strips.append(_resized(colours.sum(axis=0, dtype=np.float32), width, colours.shape[1]))
    grey = np.nan_to_num(np.vstack(strips), posinf=0, neginf=0)
    return digest.digest(), _resized(grey, width, height)


def inspect_images(scenes: Sequence[LabelledImage], findings: Findings) -> ImageInfos:
    """Read every image in full, which reveals damaged files, and note objects that look wrong."""

    # A plain install leaves OpenCV to the user, and `check` and `convert` must run in it.
    has_opencv = find_spec("cv2") is not None

    def info(scene: LabelledImage) -> ImageInfo | None:
        with findings.catching(), open_raster(scene.image_path) as raster:
            place = find_georeference(scene.image_path)
            resolution = scene.labels.ground_resolution or noted_resolution(scene.image_path)
            resolution = resolution or (place.ground_resolution if place else None)
            size = raster.width, raster.height
            (digest, grey), taken = _digest_and_thumbnail(raster), exposure_of(scene.image_path)
            looks = (
                texture_of(_resized(grey, SIDE, SIDE)),
                keypoints_of(grey) if has_opencv and not place else None,
            )
            return ImageInfo(size, raster.layout, digest, place, resolution, *looks, taken)
        return None

    distinct = list({scene.image: scene for scene in scenes if scene.image}.values())
    pairs = zip(distinct, thread_map(info, distinct), strict=True)
    infos = {scene.image: each for scene, each in pairs if each}
    if not (has_opencv or all(each.place for each in infos.values())):
        logging.getLogger(__name__).warning(
            "Without OpenCV, cropped and turned overlaps between images are not looked for."
        )
    for scene in scenes:
        _note_odd_objects(scene, infos.get(scene.image), findings)
    return infos


def inspected(dataset: Dataset, findings: Findings) -> Dataset:
    """The dataset with ``infos``, unless it has them already."""
    return replace(dataset, infos=dataset.infos or inspect_images(dataset.scenes, findings))


def _note_odd_objects(scene: LabelledImage, info: ImageInfo | None, findings: Findings) -> None:
    objects, path = scene.labels.objects, scene.label_path
    where = path if path and path.stem == scene.name else scene.name
    flat = (objects.areas <= 1e-6) & (not objects.are_points)
    findings.note("Degenerate boxes, which have no area and can match nothing", where, flat.sum())
    if info:
        bounds = objects.bounds
        outside = ((bounds[:, 2:] < 0) | (bounds[:, :2] > info.size)).any(axis=1) & ~flat
        findings.note("Objects wholly outside their image", where, outside.sum())
