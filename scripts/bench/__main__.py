import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

with contextlib.redirect_stdout(sys.stderr):
    # It prints a notice when it is first imported.
    import mmrotate.datasets  # noqa: F401

    from rs_plugins import native
    from rs_plugins.datasets.reading import read_scenes
    from rs_plugins.datasets.synthetic import generate_scene
    from rs_plugins.imagery.scene import read_image
    from rs_plugins.models.common.boxes import as_boxes
    from scripts.bench import cpu_ops, files, whole_model, workloads
    from scripts.bench.timing import Table

OPS = {
    "iou": cpu_ops.iou,
    "nms": cpu_ops.nms,
    "roi-align": cpu_ops.roi_align,
    "assigner": cpu_ops.assigner,
    "deform-conv": cpu_ops.deform_conv,
    "loss": cpu_ops.loss,
    "density": cpu_ops.density,
}
FILES = {"devkit": files.devkit, "loading": files.loading, "scale": files.scale}
PARTS = [*OPS, "accelerate", *FILES]


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m scripts.bench", description="Time our ops beside their peers."
    )
    parser.add_argument(
        "--data",
        type=Path,
        help="a folder with images/ and labelTxt/; its most crowded scene is used",
    )
    parser.add_argument(
        "--detections",
        type=Path,
        help="Task 1 files of a splitter's tiles, in place of generated ones",
    )
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()

    if args.data:
        scene = max(read_scenes(args.data), key=lambda scene: len(scene.labels.objects))
        source, image = scene.name, read_image(scene.image)
        objects = as_boxes(torch.from_numpy(scene.labels.objects.quads)).float()
    else:
        source, image = "generated boxes", generate_scene(np.random.default_rng(0), 1024)[0]
        objects = workloads.scattered(536, 1024)
    print(
        f"{source}; torch {torch.__version__}, {torch.get_num_threads()} threads, "
        f"{native.vector_bits()}-bit vectors\n"
    )

    table = Table()
    for name, part in OPS.items():
        if name in args.only:
            part(table, objects)
    if "accelerate" in args.only:
        whole_model.accelerate(table, objects, image)
    for name, file_part in FILES.items():
        if name in args.only:
            with tempfile.TemporaryDirectory() as folder:
                file_part(table, Path(folder), image, args.detections)
    table.finish()


main()
