"""Pictures of a dataset's labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.formats.labels.record import LabelledImage, classes_of
from rs_plugins.formats.results.pictures import write_pictures
from rs_plugins.imagery.scene import open_scene

SAMPLE_PICTURES = 12


def draw_samples(scenes: Sequence[LabelledImage], folder: Path) -> None:
    """A few images, which between them show as many classes as can be."""
    classes = classes_of(scenes)
    candidates = list(
        {scene.name: scene for scene in scenes if scene.image and scene.labels.classes}.values()
    )
    if not candidates:
        raise InputError("There is nothing to draw: no image was found beside its labels.")
    unseen = {name for scene in candidates for name in scene.labels.classes}
    candidates = [
        candidates[index] for index in np.random.default_rng(0).permutation(len(candidates))
    ]
    for _ in range(min(SAMPLE_PICTURES, len(candidates))):
        scene = candidates.pop(
            int(np.argmax([len(unseen.intersection(each.labels.classes)) for each in candidates]))
        )
        unseen -= set(scene.labels.classes)
        with open_scene(scene.image_path) as pixels:
            write_pictures(folder, scene.name, pixels, scene.objects(classes), classes)
