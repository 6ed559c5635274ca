"""The commands that need no model: those on label and detection files, and `env`."""

import argparse
import contextlib
import json
import platform
from collections.abc import Iterator
from typing import TextIO

from rs_plugins import __version__, native
from rs_plugins.cli.command import (
    DOTA_PROTOCOLS,
    JSON,
    LABELS,
    OUT,
    OVERWRITE,
    command,
    flag,
    option,
    path,
    print_report,
    print_table,
    share,
)
from rs_plugins.errors import InputError, InstallError
from rs_plugins.files.outputs import refuse_inputs, refuse_to_replace, staged

_MOST_FAULTS_SHOWN = 30
_TASK = option(
    "--task", None, "oriented or horizontal boxes; default: the files'", type=int, choices=[1, 2]
)


@command(
    "check my_data --draw",
    path("path", "DATASET_OR_LABELS_OR_ZIP", "what to check"),
    path("--draw", "DIR", "draw sample labels; default: out/check", nargs="?", const="out/check"),
    option("--protocol", None, "the version of a zip, or of the labels", choices=DOTA_PROTOCOLS),
    LABELS,
    OVERWRITE,
    JSON,
)
def check(args: argparse.Namespace, results: TextIO) -> None:
    """Report what a dataset, a folder of labels or a submission zip holds, and what is wrong."""
    from rs_plugins.datasets.checking import check_dataset
    from rs_plugins.formats.results.submission import check_submission

    if is_zip := args.path.suffix.lower() == ".zip":
        images, counts, faults = check_submission(args.path, args.protocol)
        heading, notes, added = [f"{images} images"], [], {}
        rows = [["class", "detections"], *([name, str(count)] for name, count in counts.items())]
    else:
        found = check_dataset(args.path, args.labels, args.protocol)
        images, heading, rows = len(found.dataset.scenes), found.summary, found.table()
        faults, notes, added = (
            found.findings.faults,
            [*found.findings.notes, *found.caveats],
            dict(read=heading),
        )
        counts = {name: len(sides) for name, sides in found.sides.items()}
    if args.json:
        report = dict(images=images, objects=counts, problems=faults + notes)
        print(json.dumps(report | added), file=results)
    else:
        print(*heading, sep="\n", file=results)
        print_table(rows, results)
        problems = faults[:_MOST_FAULTS_SHOWN] + notes
        print("\n".join(f"- {each}" for each in problems) or "No problems.", file=results)
    if faults:
        more = f" There are {len(faults) - 1} more faults; --json lists all." * (len(faults) > 1)
        raise InputError(faults[0] + more)
    if args.draw and not is_zip:
        from rs_plugins.reports.pictures import draw_samples

        with staged(args.draw) as scratch:
            draw_samples(found.dataset, scratch)
            drawn = [args.draw / each.relative_to(scratch) for each in scratch.rglob("*.png")]
            refuse_inputs(drawn, (each.image_path for each in found.dataset.scenes if each.image))
            if not args.overwrite:
                refuse_to_replace(drawn, "Name another folder after --draw, or pass --overwrite.")
        print(f"Labels on sample images: {args.draw}", file=None if args.json else results)


@command(
    "convert my_data --to yolo-obb --out out/yolo",
    path("dataset", "DATASET", "images and labels"),
    option(
        "--to", None, "the format to write", choices=["dota", "yolo-obb", "coco"], required=True
    ),
    OUT,
    LABELS,
)
def convert(args: argparse.Namespace, results: TextIO) -> None:
    """Write a dataset again in another label format."""
    from rs_plugins.datasets import conversion
    from rs_plugins.files.findings import Findings

    findings = Findings()
    scenes = conversion.convert(args.dataset, args.to, args.out, findings, args.labels)
    findings.log()
    objects = sum(len(scene.labels.objects) for scene in scenes)
    print(f"{objects} objects in {len(scenes)} images: {args.out}", file=results)


@command(
    "merge out/tiles --out out/scenes",
    path("folders", "DETECTIONS_DIR", "Task files, or xView's", nargs="+"),
    OUT,
    option("--iou", "IOU", "the threshold of NMS; default: 0.1", type=share, default=0.1),
    flag("--vote", "combine the folders by weighted box fusion"),
    OVERWRITE,
)
def merge(args: argparse.Namespace, results: TextIO) -> None:
    """Merge the detections of a splitter's tiles into scenes, or fuse those of several models."""
    from rs_plugins.tiling.merging import merge_folders

    found = merge_folders(args.folders, args.out, args.iou, args.vote, args.overwrite)
    total, scenes = len(found.objects), len(found.images)
    print(f"{total} detections in {scenes} scenes: {args.out}", file=results)


@command(
    "score out/found my_data --plot out/curves.png",
    path("detections", "DETECTIONS", "a folder that predict wrote, in any format"),
    path("labels", "LABELS", "a folder of labels, a dataset or one label file"),
    option(
        "--protocol",
        None,
        "default: dota-v1.0, or xview for its files",
        choices=[*DOTA_PROTOCOLS, "xview"],
    ),
    _TASK,
    option("--iou", "IOU", "the overlap that a match needs; default: 0.5", type=share, default=0.5),
    flag("--forget-unpredicted", "as xView's scorer does, skip a class on images with none found"),
    path("--plot", "FILE.png", "draw precision against recall"),
    OVERWRITE,
    JSON,
)
def score(args: argparse.Namespace, results: TextIO) -> None:
    """Score detection files by an official protocol."""
    from rs_plugins.scoring.folders import score_folder

    if args.plot and args.plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"The plot {args.plot} must end in .png, .pdf or .svg.")
    if args.plot and not args.overwrite:
        refuse_to_replace([args.plot], "Choose another --plot, or pass --overwrite.")
    report = score_folder(
        args.detections,
        args.labels,
        args.protocol,
        args.iou,
        args.task,
        args.forget_unpredicted,
        not args.json,
    )
    print_report(report, results, args.json)
    if args.plot:
        from rs_plugins.reports.plots import plot_curves

        with staged(args.plot.parent) as scratch:
            plot_curves(scratch / args.plot.name, report)


@command(
    "submit out/found --out out/Task1.zip",
    path("detections", "DETECTIONS_DIR", "a folder of Task files"),
    path("--out", "FILE.zip", "the file to write", required=True),
    option("--protocol", None, "default: dota-v1.0", choices=DOTA_PROTOCOLS, default="dota-v1.0"),
    _TASK,
    OVERWRITE,
)
def submit(args: argparse.Namespace, results: TextIO) -> None:
    """Write the zip that DOTA's evaluation server wants."""
    from rs_plugins.formats.results.submission import write_submission
    from rs_plugins.formats.results.table import read_folder

    if not args.overwrite:
        refuse_to_replace([args.out], "Choose another --out, or pass --overwrite.")
    found, task = read_folder(args.detections, args.task)
    task = args.task or task
    filled = ", ".join(write_submission(args.out, found, args.protocol, task))
    total = f"{len(found.objects)} detections in {len(found.images)} scenes"
    print(f"{total}, for Task {task} of {args.protocol}: {args.out}", file=results)
    if filled:
        print(f"Never detected, so given one zero-score row each: {filled}", file=results)


@command("env")
def env(args: argparse.Namespace, results: TextIO) -> None:
    """Show the versions, the vector width and the devices in use, and diagnose the install."""
    from rs_plugins.api.stack import PACKAGES, first_problem, installed_version

    rows = [
        ("rs-plugins", __version__),
        ("python", f"{platform.python_version()} on {platform.machine()}"),
    ]
    rows += [(package, installed_version(package) or "not installed") for package in PACKAGES]
    problem = first_problem()
    try:
        rows += _native_rows()
    except Exception:  # The problem found above is the reason.
        rows.append(("native ops", "unavailable"))
    for name, value in rows:
        print(f"{name:<13} {value}", file=results)
    if problem:
        raise InstallError(problem)
    if dict(rows)["GPUs"] != "none" and not native.has_cuda_kernels():
        raise InstallError(native.NO_CUDA_KERNELS)


def _native_rows() -> Iterator[tuple[str, str]]:
    import torch

    from rs_plugins import stand_in

    yield "vector width", f"{native.vector_bits()} bits"
    yield (
        "CPU",
        f"{torch.get_num_threads()} threads, "
        f"{'with' if native.cpu_has_bfloat16() else 'no'} bfloat16",
    )
    yield (
        "CUDA kernels",
        "built" if native.has_cuda_kernels() else f"not built; with nvcc on PATH, {native.REBUILD}",
    )
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = [torch.cuda.get_device_name(index) for index in range(count)]
    yield "GPUs", ", ".join(gpus) or "none"
    yield "device in use", "cuda" if gpus else "cpu"
    with contextlib.suppress(ImportError):
        yield "mmcv's ops", "ours stand in" if stand_in.in_use() else "compiled"
