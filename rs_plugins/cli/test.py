"""Score a checkpoint on the validation images, by the official protocol."""

import argparse
from pathlib import Path
from typing import TextIO

from rs_plugins.cli.common import add_config_arguments, config_arguments, load_api
from rs_plugins.cli.tables import print_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", type=Path)
    parser.add_argument("checkpoint", type=Path)
    add_config_arguments(parser)


def run(args: argparse.Namespace, results: TextIO) -> None:
    print_report(
        load_api().test(args.config, args.checkpoint, **config_arguments(args)), results, args.json
    )
