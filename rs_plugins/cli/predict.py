"""Detect objects in scenes of any size."""

import argparse
from pathlib import Path
from typing import TextIO

from rs_plugins.cli.common import add_bands_argument, launcher_in_use, load_api, share


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, help="the model.pth that training left")
    parser.add_argument("images", type=Path, nargs="+", metavar="IMAGE_OR_DIR")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--config", type=Path, help="for a stock MMRotate or MMDetection checkpoint"
    )
    parser.add_argument(
        "--format", choices=["dota", "geojson", "gpkg", "xview", "csv"], default="dota"
    )
    parser.add_argument(
        "--min-score", type=share, metavar="S", help="keep detections from this score up"
    )
    parser.add_argument(
        "--draw", action="store_true", help="also write a picture of each image's detections"
    )
    parser.add_argument(
        "--tta", action="store_true", help="let quarter turns, flips and scales vote"
    )
    parser.add_argument(
        "--scales", type=float, nargs="+", metavar="S", help="the magnifications that vote"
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


def run(args: argparse.Namespace, results: TextIO) -> None:
    options = {
        key: value for key, value in vars(args).items() if key not in ("command", "checkpoint")
    }
    found = load_api().predict(args.checkpoint, launcher=launcher_in_use(), **options)
    print(
        f"{sum(map(len, found.values()))} detections in {len(found)} images: {args.out}",
        file=results,
    )
