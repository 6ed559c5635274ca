"""Count objects in scenes of any size, with a density model or a detector."""

import argparse
import os
from pathlib import Path
from typing import TextIO

from rs_plugins.cli.common import add_scene_arguments, arguments_of, launcher_in_use
from rs_plugins.cli.tables import print_table

EXAMPLE = "count out/run/model.pth scenes/ --out out/counts --zones districts.gpkg"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scene_arguments(parser)
    parser.add_argument(
        "--zones",
        type=Path,
        metavar="FILE",
        help="polygons to count in: GeoJSON, GeoPackage or shapefile",
    )
    parser.add_argument("--zone-field", metavar="NAME", help="the field that names the zones")
    parser.add_argument("--points", action="store_true", help="also write a point for each object")
    parser.add_argument("--draw", action="store_true", help="also write a heat map of each image")


def run(args: argparse.Namespace, results: TextIO) -> None:
    from rs_plugins import api

    counts = api.count(**arguments_of(args), launcher=launcher_in_use())
    if os.environ.get("RANK", "0") != "0":
        return
    totals = [sum(column) for column in zip(*counts.values(), strict=True)]
    print_table(
        [[name, f"{total:.1f}"] for name, total in zip(counts.classes, totals, strict=True)],
        results,
    )
    print(f"{sum(totals):.1f} objects in {len(counts)} images: {args.out}", file=results)
