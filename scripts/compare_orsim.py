"""Train orsim_quick.py on one class with fewer channels and examples, and time its pyramids."""

import argparse
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rs_plugins import api
from rs_plugins.datasets.reading import read_dataset
from rs_plugins.datasets.splitting import scenes_of
from rs_plugins.files.findings import Findings
from rs_plugins.files.outputs import staged
from rs_plugins.imagery.scene import read_image
from rs_plugins.reports.plots import plot_curves
from rs_plugins.scoring.report import Curve, Report

CONFIG = "orsim_quick.py"
FULL, EXACT = "all objects", "all objects, exact pyramid"
VARIANTS: dict[str, dict[str, Any]] = {
    FULL: {},
    "100 objects": {"boosting.max_examples": 100},
    "20 objects": {"boosting.max_examples": 20},
    "all objects, spatial channels alone": {"model.rings": 0},
}
TIMED_IMAGES = 8


def remembered(path: Path, run: Callable[[], Any]) -> Curve:
    if not path.exists():
        (curve,) = run().curves.values()
        with staged(path.parent) as scratch:
            np.savez(scratch / path.name, **asdict(curve))
    with np.load(path) as arrays:
        return Curve(**{name: values[()] for name, values in arrays.items()})


def seconds_a_megapixel(model: api.Model, images: list[np.ndarray], fast: bool) -> float:
    model.runner.network.fast_pyramid = fast
    start = time.perf_counter()
    for image in images:
        model.detect(image)
    return (time.perf_counter() - start) / sum(image.size / 3e6 for image in images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("name", metavar="CLASS")
    parser.add_argument("--out", type=Path, required=True, help="finished runs in it are kept")
    args = parser.parse_args()

    curves = {}
    for title, options in VARIANTS.items():
        folder, options = args.out / title, options | dict(classes=args.name)
        train = partial(api.train, CONFIG, args.data, folder, resume=True, options=options)
        curves[title] = remembered(folder / "curve.npz", train)
    path = args.out / FULL / "model.pth"
    test = partial(api.test, CONFIG, path, args.data, options={"model.fast_pyramid": False})
    curves[EXACT] = remembered(args.out / EXACT / "curve.npz", test)

    plot_curves(args.out / "curves.png", Report(list(curves), curves), "")
    print("| trained on | AP |", "|---|---|", sep="\n")
    for title, curve in curves.items():
        print(f"| {title} | {curve.average_precision:.3f} |")

    scenes = scenes_of(read_dataset(args.data, Findings()), "val")
    images = [read_image(each.image) for each in scenes[:: -(-len(scenes) // TIMED_IMAGES)]]
    model = api.load_model(path)
    fast, exact = (seconds_a_megapixel(model, images, each) for each in (True, False))
    print(f"\nA megapixel takes {fast:.2f} s, or {exact:.2f} s with the exact pyramid.")


if __name__ == "__main__":
    main()
