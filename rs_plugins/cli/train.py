"""Train a config, and leave model.pth, metrics.json and a plot in the work folder."""

import argparse
from pathlib import Path
from typing import TextIO

from rs_plugins.cli.common import add_config_arguments, config_arguments, load_api, print_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", type=Path)
    parser.add_argument(
        "--work-dir", type=Path, metavar="DIR", help="default: work_dirs/<config name>"
    )
    earlier_run = parser.add_mutually_exclusive_group()
    earlier_run.add_argument("--resume", action="store_true", help="go on from the last checkpoint")
    earlier_run.add_argument("--overwrite", action="store_true", help="replace an earlier run")
    parser.add_argument("--amp", action="store_true", help="use mixed precision")
    add_config_arguments(parser)


def run(args: argparse.Namespace, results: TextIO) -> None:
    report = load_api().train(
        args.config,
        work_dir=args.work_dir,
        resume=args.resume,
        overwrite=args.overwrite,
        amp=args.amp,
        **config_arguments(args),
    )
    print_report(report, results, args.json)
