"""The commands that make, score and export a model."""

import argparse
import itertools
import os
from pathlib import Path
from typing import Any, TextIO

from rs_plugins.cli.command import (
    BANDS,
    DEVICE,
    JSON,
    LABELS,
    OVERWRITE,
    ZOOM,
    arguments_of,
    command,
    flag,
    launcher_in_use,
    option,
    path,
    print_report,
)
from rs_plugins.errors import InputError

_WITH_CONFIG = (
    path("--data", "DIR", "images and labels, in any usual format"),
    LABELS,
    BANDS,
    DEVICE,
    option("--cfg-options", "K=V", "replace config entries", nargs="+", action="extend"),
    OVERWRITE,
    JSON,
    option("--launcher", None, "set by mim", choices=["none", "pytorch", "slurm", "mpi"]),
    option("--local-rank --local_rank", None, argparse.SUPPRESS, default="0"),
)


def _config_arguments(args: argparse.Namespace) -> dict[str, Any]:
    os.environ.setdefault("LOCAL_RANK", args.local_rank)
    arguments = arguments_of(args, "cfg_options", "json", "local_rank")
    if args.cfg_options:
        from rs_plugins.api.stack import require_stack

        require_stack()
        from rs_plugins.training.settings import parsed_options

        arguments["options"] = parsed_options(args.cfg_options)
    return arguments | dict(launcher=args.launcher or launcher_in_use())


@command(
    "train best_quick.py --data my_data --work-dir out/run",
    path("config", "CONFIG", "a file, or the name of one of ours"),
    path("--work-dir", "DIR", "default: work_dirs/<config name>"),
    path("--from", "MODEL", "fine-tune this model.pth, keeping its classes", dest="start_from"),
    flag("--refit", "with --from, take the classes, bands and scale from the new data"),
    option("--steps", "N", "the length, in place of the config's", type=int),
    flag("--trainval", "also learn from val, for a final model"),
    flag("--resume", "go on from the last checkpoint"),
    flag("--amp", "use mixed precision"),
    flag("--verbose", "show MMEngine's log"),
    *_WITH_CONFIG,
    runs_network=True,
)
def train(args: argparse.Namespace, results: TextIO) -> None:
    """Train a config, and leave model.pth, metrics.json and a plot in the work folder."""
    from rs_plugins import api

    if args.resume and args.overwrite:
        raise InputError("Pass --resume to go on, or --overwrite to start again, and not both.")
    print_report(api.train(**_config_arguments(args)), results, args.json)


@command(
    "test out/run/model.pth --data my_data --split test",
    path("config", "MODEL|CONFIG", "a model.pth or an exported .onnx; or a checkpoint's config"),
    path("checkpoint", "CHECKPOINT", "after a config, the weights to score", nargs="?"),
    option("--split", "NAME", "default: the config's, val, test, or all if there are no splits"),
    ZOOM,
    path("--work-dir", "DIR", "gets test_metrics.json"),
    path("--show-dir", "DIR", "gets a picture of each image"),
    path("--out", "DIR|FILE.pkl", "gets the detections"),
    *_WITH_CONFIG,
    runs_network=True,
)
def test(args: argparse.Namespace, results: TextIO) -> None:
    """Score a model on labelled images, by the official protocol and at its own thresholds."""
    from rs_plugins import api

    print_report(api.test(**_config_arguments(args)), results, args.json)


@command(
    "export out/run/model.pth --out model.onnx",
    path("model", "MODEL", "a model.pth"),
    path("--out", "FILE.onnx", "the file to write", required=True),
    path("--config", "CONFIG", "for another checkpoint of that config"),
    path("--int8", "DATASET", "use 8-bit convolutions, calibrated on it"),
    OVERWRITE,
)
def export(args: argparse.Namespace, results: TextIO) -> None:
    """Write a model as one ONNX file, which runs without torch."""
    from rs_plugins import api

    api.export(**arguments_of(args))
    print(f"Its output agrees with torch's: {args.out}", file=results)


@command(
    "demo --out out/demo",
    path("--out", "DIR", "default: out/demo, or the next free out/demo-N"),
    runs_network=True,
)
def demo(args: argparse.Namespace, results: TextIO) -> None:
    """Generate scenes, train APE on them, score it and draw its detections. Needs no download."""
    from rs_plugins.api.training import run_demo

    names = itertools.chain(["demo"], (f"demo-{number}" for number in itertools.count(2)))
    out = args.out or next(each for name in names if not (each := Path("out", name)).exists())
    report, picture = run_demo(out)
    print_report(report, results)
    print(f"Detections on held-out scenes: {picture}", file=results)
