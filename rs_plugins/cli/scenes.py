"""The commands that run a model on images."""

import argparse
import json
import os
import shlex
import sys
from collections.abc import Iterator
from typing import TextIO

from rs_plugins.cli.command import (
    BANDS,
    DEVICE,
    JSON,
    LABELS,
    OUT,
    OVERWRITE,
    ZOOM,
    arguments_of,
    command,
    flag,
    launcher_in_use,
    option,
    path,
    print_table,
    share,
)


class _FormatNames:
    """The names in the table of formats, which is imported only when they are asked for."""

    def __iter__(self) -> Iterator[str]:
        from rs_plugins.formats.results.table import RESULT_FORMATS

        return iter(RESULT_FORMATS)


_MODEL = path("model", "MODEL", "a model.pth, or an exported .onnx")
# One for each field of api.Options, but for the launcher, which torchrun's variables give.
OPTIONS = (
    path("--config", "CONFIG", "for a stock MMRotate or MMDetection checkpoint"),
    DEVICE,
    option("--min-score", "S", "keep detections from this score up", type=share),
    BANDS,
    option("--gsd", "METRES", "the ground resolution, in place of the images' own", type=float),
    ZOOM,
    flag("--tta", "test-time augmentation: fuse quarter turns, flips and scales"),
    option("--scales", "S", "the magnifications to fuse", type=float, nargs="+"),
    option("--tile-size", "PIXELS", "default: the model's", type=int),
    option("--tile-overlap", "PIXELS", "default: the model's", type=int),
    OVERWRITE,
)
_SCENES = (
    _MODEL,
    path("images", "IMAGE_OR_DIR", "folders are searched", nargs="+"),
    OUT,
    path("--area", "FILE", "look only inside these polygons"),
    flag("--mosaic", "take sheets that touch as one scene"),
)
_ZONES = (
    path("--zones", "FILE", "polygons to count in: GeoJSON, GeoPackage or shapefile"),
    option("--zone-field", "NAME", "the field that names the zones"),
)


def _is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


@command(
    "predict out/run/model.pth scenes/ --out out/found --format gpkg --draw",
    *_SCENES,
    option(
        "--format", "F", "%(choices)s; default: dota, or gpkg for a mosaic", choices=_FormatNames()
    ),
    flag("--draw", "also write a picture of each image's detections"),
    *OPTIONS,
    runs_network=True,
)
def predict(args: argparse.Namespace, results: TextIO) -> None:
    """Detect objects in scenes of any size."""
    from rs_plugins import api

    found = api.predict(**arguments_of(args), launcher=launcher_in_use())
    if _is_first_process():
        total = sum(map(len, found.values()))
        print(f"{total} detections in {len(found)} images: {args.out}", file=results)


@command(
    "count out/run/model.pth scenes/ --out out/counts --zones districts.gpkg",
    *_SCENES,
    *_ZONES,
    flag("--points", "also write a point for each object"),
    flag("--draw", "also write a heat map of each image"),
    *OPTIONS,
    runs_network=True,
)
def count(args: argparse.Namespace, results: TextIO) -> None:
    """Count objects in scenes of any size, with a density model or a detector."""
    from rs_plugins import api

    counts = api.count(**arguments_of(args), launcher=launcher_in_use())
    if _is_first_process():
        totals = [sum(column) for column in zip(*counts.values(), strict=True)]
        rows = zip(counts.classes, totals, strict=True)
        print_table([[name, f"{total:.0f}"] for name, total in rows], results)
        print(f"{sum(totals):.0f} objects in {len(counts)} images: {args.out}", file=results)


@command(
    "sample out/run/model.pth scenes/ --out out/sample --plots 30",
    *_SCENES,
    option("--plots", "N", "how many to draw; default: 30", type=int, default=30),
    option("--seed", "N", "decides the draw; default: 0", type=int, default=0),
    option("--plot-size", "PIXELS", "a plot's side; default: what suits the model", type=int),
    *_ZONES,
    *OPTIONS,
    runs_network=True,
)
def sample(args: argparse.Namespace, results: TextIO) -> None:
    """Count, and draw plots for you to check, from which `estimate` gives a total."""
    from rs_plugins import api

    plots = api.sample(**arguments_of(args), launcher=launcher_in_use())
    if _is_first_process():
        print(
            f"{len(plots)} plots to check: {args.out}\n"
            "Look at each in pictures/, and type its count under `true` in plots.csv. Then:\n"
            f"  rs-plugins estimate {shlex.quote(str(args.out))}",
            file=results,
        )


@command("estimate out/sample", path("folder", "DIR", "the --out of `sample`"), JSON)
def estimate(args: argparse.Namespace, results: TextIO) -> None:
    """Give each class's total with a 95 percent interval, from the plots that you have checked."""
    from rs_plugins import api

    found = api.estimate(args.folder)
    if args.json:
        print(json.dumps(found.as_dict()), file=results)
    else:
        print_table([row[not found.by_zone :] for row in found.table()], results)
    print(*found.remarks, sep="\n", file=sys.stderr if args.json else results)


@command(
    "review out/run/model.pth my_data --out out/review",
    _MODEL,
    path("data", "DATASET", "images and labels"),
    OUT,
    option("--split", "NAME", "default: val, test, or all if there are no splits"),
    LABELS,
    JSON,
    *OPTIONS,
    runs_network=True,
)
def review(args: argparse.Namespace, results: TextIO) -> None:
    """Show where a model and the labels disagree, with the likely label mistakes first."""
    from rs_plugins import api
    from rs_plugins.reports.review_page import PAGE

    found = api.review(**arguments_of(args, "json"), launcher=launcher_in_use())
    if _is_first_process() and args.json:
        print(json.dumps(found.totals), file=results)
    elif _is_first_process():
        print_table(found.by_class(), results)
        results.writelines(f"{each}\n" for each in found.remarks)
        print(f"Open {args.out / PAGE} in a browser.", file=results)
