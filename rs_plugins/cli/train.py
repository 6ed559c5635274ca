"""Train a config, and leave model.pth, metrics.json and a plot in the work folder."""

import argparse
from pathlib import Path
from typing import TextIO

from rs_plugins.cli.common import add_config_arguments, config_arguments, load_api
from rs_plugins.cli.tables import print_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", type=Path)
    parser.add_argument(
        "--work-dir", type=Path, metavar="DIR", help="default: work_dirs/<config name>"
    )
    parser.add_argument(
        "--from",
        dest="start_from",
        type=Path,
        metavar="MODEL",
        help="fine-tune this model.pth; its classes may differ",
    )
    parser.add_argument(
        "--trainval", action="store_true", help="also learn from val, for a final model"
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
        start_from=args.start_from,
        trainval=args.trainval,
        resume=args.resume,
        overwrite=args.overwrite,
        amp=args.amp,
        **config_arguments(args),
    )
    print_report(report, results, args.json)
