"""Train a config, and leave model.pth, metrics.json and a plot in the work folder."""

import argparse
from pathlib import Path
from typing import TextIO

from rs_plugins.cli.common import add_config_arguments, config_arguments
from rs_plugins.cli.tables import print_report

EXAMPLE = "train best_quick.py --data my_data --work-dir out/run"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config", type=Path, metavar="CONFIG", help="a file, or the name of one of ours"
    )
    parser.add_argument(
        "--work-dir", type=Path, metavar="DIR", help="default: work_dirs/<config name>"
    )
    parser.add_argument(
        "--from",
        dest="start_from",
        type=Path,
        metavar="MODEL",
        help="fine-tune this model.pth, keeping its classes, bands, radiometry and scale",
    )
    parser.add_argument(
        "--refit", action="store_true", help="with --from, take those from the new data"
    )
    parser.add_argument(
        "--steps", type=int, metavar="N", help="the length, in place of the config's"
    )
    parser.add_argument(
        "--trainval", action="store_true", help="also learn from val, for a final model"
    )
    earlier_run = parser.add_mutually_exclusive_group()
    earlier_run.add_argument("--resume", action="store_true", help="go on from the last checkpoint")
    earlier_run.add_argument("--overwrite", action="store_true", help="replace an earlier run")
    parser.add_argument("--amp", action="store_true", help="use mixed precision")
    parser.add_argument("--verbose", action="store_true", help="show MMEngine's log")
    add_config_arguments(parser)


def run(args: argparse.Namespace, results: TextIO) -> None:
    from rs_plugins import api

    print_report(api.train(**config_arguments(args)), results, args.json)
