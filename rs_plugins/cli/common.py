"""What several commands share."""

import argparse
import os
from pathlib import Path
from typing import Any

DOTA_PROTOCOLS = ["dota-v1.0", "dota-v1.5", "dota-v2.0"]


def share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return float(text)


def launcher_in_use() -> str:
    return "pytorch" if "TORCHELASTIC_RUN_ID" in os.environ else "none"


def add_bands_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--bands",
        type=lambda text: int(text) if text.lstrip("-").isdecimal() else text,
        nargs="+",
        metavar="BAND",
        help="those to read, by number from 1 or by name; one is read as grey",
    )


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", metavar="cpu|cuda|cuda:N", help="default: the GPU, if any")


def add_labels_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--labels",
        type=Path,
        metavar="FILE_OR_DIR",
        help="take the labels from here, even if they are corrected predictions",
    )


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", type=Path, metavar="MODEL", help="a model.pth, or an exported .onnx"
    )
    parser.add_argument(
        "--config", type=Path, help="for a stock MMRotate or MMDetection checkpoint"
    )


def add_scene_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "images", type=Path, nargs="+", metavar="IMAGE_OR_DIR", help="folders are searched"
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="the folder to write to"
    )
    parser.add_argument(
        "--min-score", type=share, metavar="S", help="keep detections from this score up"
    )
    parser.add_argument(
        "--gsd",
        type=float,
        metavar="METRES",
        help="the ground resolution, in place of the images' own",
    )
    add_bands_argument(parser)
    parser.add_argument("--area", type=Path, metavar="FILE", help="look only inside these polygons")
    parser.add_argument("--mosaic", action="store_true", help="take sheets that touch as one scene")
    add_device_argument(parser)
    parser.add_argument("--tile-size", type=int, metavar="PIXELS", help="default: the model's")
    parser.add_argument("--tile-overlap", type=int, metavar="PIXELS", help="default: the model's")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier run's files")


def arguments_of(args: argparse.Namespace, *unwanted: str) -> dict[str, Any]:
    """The API's arguments have the options' names."""
    return {key: value for key, value in vars(args).items() if key not in ("command", *unwanted)}


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="images and labels, in any usual format"
    )
    add_labels_argument(parser)
    add_bands_argument(parser)
    add_device_argument(parser)
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        metavar="K=V",
        help="replace config entries",
    )
    parser.add_argument("--json", action="store_true", help="print the score as JSON")
    parser.add_argument(
        "--launcher",
        choices=["none", "pytorch", "slurm", "mpi"],
        default=launcher_in_use(),
        help="set by mim",
    )
    parser.add_argument("--local-rank", "--local_rank", default="0", help=argparse.SUPPRESS)


def config_arguments(args: argparse.Namespace) -> dict[str, Any]:
    from rs_plugins.api.stack import load

    os.environ.setdefault("LOCAL_RANK", args.local_rank)
    options = load("training.options").parsed_options(args.cfg_options)
    return arguments_of(args, "cfg_options", "json", "local_rank") | dict(options=options)
