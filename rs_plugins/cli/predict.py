"""Detect objects in images, and write DOTA Task 1 files."""

import argparse
from pathlib import Path
from typing import TextIO

from rs_plugins.cli.common import load_api


def score(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, help="the model.pth that training left")
    parser.add_argument("images", type=Path, nargs="+", metavar="IMAGE_OR_DIR")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--min-score", type=score, metavar="S", help="keep detections from this score up"
    )
    parser.add_argument(
        "--draw", action="store_true", help="also write a picture of each image's detections"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier run's files")


def run(args: argparse.Namespace, results: TextIO) -> None:
    found = load_api().predict(
        args.checkpoint,
        args.images,
        args.out,
        min_score=args.min_score,
        draw=args.draw,
        overwrite=args.overwrite,
    )
    print(
        f"{sum(map(len, found.values()))} detections in {len(found)} images: {args.out}",
        file=results,
    )
