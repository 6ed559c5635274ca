"""Merge the detections of a splitter's tiles into scenes, or fuse those of several models."""

import argparse
from pathlib import Path
from typing import TextIO

from rs_plugins.cli.common import share

EXAMPLE = "merge out/tiles --out out/scenes"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", type=Path, nargs="+", metavar="DETECTIONS_DIR")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--iou", type=share, default=0.1, help="suppress above this; default: 0.1")
    parser.add_argument("--vote", action="store_true", help="fuse the folders by box voting")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier run's files")


def run(args: argparse.Namespace, results: TextIO) -> None:
    from rs_plugins.scenes.merging import merge_folders

    found = merge_folders(args.folders, args.out, args.iou, args.vote, args.overwrite)
    print(
        f"{len(found.objects)} detections in {len(found.images)} scenes: {args.out}", file=results
    )
