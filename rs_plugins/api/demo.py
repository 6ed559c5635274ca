"""The whole job on generated scenes."""

from pathlib import Path

import numpy as np

from rs_plugins.api.configs import packaged_configs
from rs_plugins.api.model import load_model
from rs_plugins.api.training import MODEL, train
from rs_plugins.formats.drawing import draw_objects, write_png
from rs_plugins.formats.files import find_images
from rs_plugins.formats.outputs import refuse_to_replace, staged
from rs_plugins.formats.raster import read_image
from rs_plugins.scenes.synthetic import write_dataset
from rs_plugins.scoring.counting import CountReport
from rs_plugins.scoring.report import Report


def run_demo(out: Path) -> tuple[Report | CountReport | None, Path]:
    """Return the score on held-out scenes, and the path of a picture of six of them."""
    data, picture = out / "data", out / "detections.png"
    refuse_to_replace([data, picture, out / MODEL], "Choose another --out.")
    with staged(data) as scratch:
        write_dataset(scratch, train=200, val=40)
    report = train(packaged_configs() / "ape/ape_demo.py", data, out)

    model = load_model(out / MODEL)
    images = map(read_image, list(find_images([data / "val/images"]).values())[:6])
    drawn = [
        draw_objects(image, model.confident(model.detect(image)), model.classes) for image in images
    ]
    framed = [np.pad(image, ((2, 2), (2, 2), (0, 0)), constant_values=255) for image in drawn]
    with staged(out) as scratch:
        write_png(scratch / picture.name, np.vstack([np.hstack(framed[:3]), np.hstack(framed[3:])]))
    return report, picture
