"""Write the zip that DOTA's evaluation server wants."""

import argparse
from pathlib import Path
from typing import TextIO

from rs_plugins.cli.common import DOTA_PROTOCOLS

EXAMPLE = "submit out/found --out out/Task1.zip"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("detections", type=Path, metavar="DETECTIONS_DIR")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.zip")
    parser.add_argument("--protocol", choices=DOTA_PROTOCOLS, default=DOTA_PROTOCOLS[0])
    parser.add_argument(
        "--task", type=int, choices=[1, 2], help="oriented or horizontal boxes; default: the files'"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier zip")


def run(args: argparse.Namespace, results: TextIO) -> None:
    from rs_plugins.files.outputs import refuse_to_replace
    from rs_plugins.formats.results.folders import read_folder
    from rs_plugins.formats.results.submission import write_submission

    if not args.overwrite:
        refuse_to_replace([args.out], "Choose another --out, or pass --overwrite.")
    found, task = read_folder(args.detections, args.task)
    task = args.task or task
    filled = write_submission(args.out, found, args.protocol, task)
    print(
        f"{len(found.objects)} detections in {len(found.images)} scenes, for Task {task} of "
        f"{args.protocol}: {args.out}",
        file=results,
    )
    if filled:
        print(
            f"Never detected, so given one zero-score row each: {', '.join(filled)}", file=results
        )
