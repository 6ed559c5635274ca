"""Detect objects in scenes of any size."""

import argparse
from typing import TextIO

from rs_plugins.cli.common import add_scene_arguments, load_api, scene_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scene_arguments(parser)
    parser.add_argument(
        "--format", choices=["dota", "geojson", "gpkg", "xview", "csv"], default="dota"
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


def run(args: argparse.Namespace, results: TextIO) -> None:
    found = load_api().predict(args.checkpoint, **scene_arguments(args))
    print(
        f"{sum(map(len, found.values()))} detections in {len(found)} images: {args.out}",
        file=results,
    )
