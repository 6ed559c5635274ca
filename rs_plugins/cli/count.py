"""Count objects in scenes of any size, with a density model or a detector."""

import argparse
from pathlib import Path
from typing import TextIO

from rs_plugins.cli.common import add_scene_arguments, load_api, scene_arguments
from rs_plugins.cli.tables import print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scene_arguments(parser)
    parser.add_argument(
        "--zones",
        type=Path,
        metavar="FILE",
        help="polygons to count in: GeoJSON, GeoPackage or shapefile",
    )
    parser.add_argument("--draw", action="store_true", help="also write a heat map of each image")


def run(args: argparse.Namespace, results: TextIO) -> None:
    counts = load_api().count(args.checkpoint, **scene_arguments(args))
    totals = [sum(column) for column in zip(*counts.values(), strict=True)]
    print_table(
        [[name, f"{total:.1f}"] for name, total in zip(counts.classes, totals, strict=True)],
        results,
    )
    print(f"{sum(totals):.1f} objects in {len(counts)} images: {args.out}", file=results)
