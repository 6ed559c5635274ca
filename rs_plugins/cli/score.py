"""Score detection files by an official protocol."""

import argparse
from pathlib import Path
from typing import TextIO

from rs_plugins.cli.common import DOTA_PROTOCOLS, share
from rs_plugins.cli.tables import print_report

EXAMPLE = "score out/found my_data --plot out/curves.png"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "detections",
        type=Path,
        metavar="DETECTIONS",
        help="a folder that predict wrote, in any format",
    )
    parser.add_argument(
        "labels",
        type=Path,
        metavar="LABELS",
        help="a folder of labels, a dataset or one label file",
    )
    parser.add_argument(
        "--protocol",
        choices=[*DOTA_PROTOCOLS, "xview"],
        help="default: dota-v1.0, or xview for its files",
    )
    parser.add_argument(
        "--task", type=int, choices=[1, 2], help="oriented or horizontal boxes; default: the files'"
    )
    parser.add_argument(
        "--iou", type=share, default=0.5, help="the overlap that a match needs; default: 0.5"
    )
    parser.add_argument(
        "--forget-unpredicted",
        action="store_true",
        help="as xView's own scorer does, skip objects on images with no detection of their class",
    )
    parser.add_argument(
        "--plot", type=Path, metavar="FILE.png", help="draw precision against recall"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier plot")
    parser.add_argument("--json", action="store_true", help="print the score as JSON")


def run(args: argparse.Namespace, results: TextIO) -> None:
    from rs_plugins.errors import InputError
    from rs_plugins.files.outputs import refuse_to_replace, staged
    from rs_plugins.scoring.folders import score_folder

    if args.plot and args.plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"The plot {args.plot} must end in .png, .pdf or .svg.")
    if args.plot and not args.overwrite:
        refuse_to_replace([args.plot], "Choose another --plot, or pass --overwrite.")
    report = score_folder(
        args.detections, args.labels, args.protocol, args.iou, args.task, args.forget_unpredicted
    )
    print_report(report, results, args.json, thresholds=False)
    if not args.json:
        print("The thresholds are fitted to these same images, which flatters them.", file=results)
    if args.plot:
        from rs_plugins.scoring.plots import plot_curves

        with staged(args.plot.parent) as scratch:
            plot_curves(scratch / args.plot.name, report)
