"""What several commands share."""

import argparse
import os
from importlib import import_module
from pathlib import Path
from typing import Any

from rs_plugins.cli.stack import first_problem
from rs_plugins.errors import InputError, InstallError

DOTA_PROTOCOLS = ["dota-v1.0", "dota-v1.5", "dota-v2.0"]


def load_api(module: str = "rs_plugins.api") -> Any:
    if problem := first_problem():
        raise InstallError(problem)
    return import_module(module)


def share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return float(text)


def launcher_in_use() -> str:
    return "pytorch" if "TORCHELASTIC_RUN_ID" in os.environ else "none"


def add_bands_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--bands",
        type=int,
        nargs="+",
        metavar="N",
        help="those to read as red, green and blue, or one as grey; the first is 1",
    )


def add_scene_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, help="the model.pth that training left")
    parser.add_argument("images", type=Path, nargs="+", metavar="IMAGE_OR_DIR")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--config", type=Path, help="for a stock MMRotate or MMDetection checkpoint"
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
    parser.add_argument("--tile-size", type=int, metavar="PIXELS", help="default: the model's")
    parser.add_argument("--tile-overlap", type=int, metavar="PIXELS")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier run's files")


def scene_arguments(args: argparse.Namespace) -> dict[str, Any]:
    options = {
        key: value for key, value in vars(args).items() if key not in ("command", "checkpoint")
    }
    return options | dict(launcher=launcher_in_use())


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="images and labels, in any usual format"
    )
    add_bands_argument(parser)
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
    from mmengine.config import DictAction

    os.environ.setdefault("LOCAL_RANK", args.local_rank)
    for option in args.cfg_options:
        if "=" not in option:
            raise InputError(f"--cfg-options takes KEY=VALUE, not {option!r}.")
    parsed = argparse.Namespace()
    DictAction([], "options")(None, parsed, args.cfg_options)
    return dict(data=args.data, bands=args.bands, options=parsed.options, launcher=args.launcher)
