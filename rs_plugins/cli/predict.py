"""Detect objects in scenes of any size."""

import argparse
import os
from typing import TextIO

from rs_plugins.cli.common import add_scene_arguments, arguments_of, launcher_in_use

EXAMPLE = "predict out/run/model.pth scenes/ --out out/found --format gpkg --draw"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scene_arguments(parser)
    parser.add_argument(
        "--format",
        choices=["dota", "geojson", "gpkg", "xview", "csv", "coco", "labelme", "yolo-obb"],
        help="default: dota, or gpkg for a mosaic",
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
    from rs_plugins import api

    found = api.predict(**arguments_of(args), launcher=launcher_in_use())
    if os.environ.get("RANK", "0") != "0":
        return
    print(
        f"{sum(map(len, found.values()))} detections in {len(found)} images: {args.out}",
        file=results,
    )
