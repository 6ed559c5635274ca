"""Score a checkpoint on labelled images, by the official protocol."""

import argparse
from pathlib import Path
from typing import TextIO

from rs_plugins.cli.common import add_config_arguments, config_arguments
from rs_plugins.cli.tables import print_report

EXAMPLE = "test best_quick.py out/run/model.pth --data my_data --split test"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", type=Path, metavar="CONFIG", help="the one that trained it")
    parser.add_argument("checkpoint", type=Path, metavar="CHECKPOINT", help="or a model.pth")
    parser.add_argument("--split", metavar="NAME", help="default: the config's test split, or val")
    parser.add_argument("--work-dir", type=Path, metavar="DIR", help="gets test_metrics.json")
    parser.add_argument("--show-dir", type=Path, metavar="DIR", help="gets a picture of each image")
    parser.add_argument("--out", type=Path, metavar="DIR|FILE.pkl", help="gets the detections")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier run's files")
    add_config_arguments(parser)


def run(args: argparse.Namespace, results: TextIO) -> None:
    from rs_plugins import api

    print_report(api.test(**config_arguments(args)), results, args.json)
