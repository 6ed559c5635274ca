"""Show where a model and the labels disagree, with the likely label mistakes first."""

import argparse
import json
from pathlib import Path
from typing import TextIO

from rs_plugins.cli import common
from rs_plugins.cli.tables import print_table

EXAMPLE = "review out/run/model.pth my_data --out out/review"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model_arguments(parser)
    parser.add_argument("data", type=Path, metavar="DATASET", help="images and labels")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="the folder to write to"
    )
    parser.add_argument(
        "--split", metavar="NAME", help="default: val, or all if there are no splits"
    )
    common.add_labels_argument(parser)
    common.add_bands_argument(parser)
    common.add_device_argument(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier review")
    parser.add_argument("--json", action="store_true", help="print the totals as JSON")


def run(args: argparse.Namespace, results: TextIO) -> None:
    from rs_plugins import api
    from rs_plugins.inference.review_files import PAGE

    review = api.review(**common.arguments_of(args, "json"))
    if args.json:
        print(json.dumps(review.totals), file=results)
        return
    print_table(review.by_class(), results)
    print(f"Open {args.out / PAGE} in a browser.", file=results)
