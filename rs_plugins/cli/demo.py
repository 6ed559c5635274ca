"""Generate scenes, train APE on them, score it and draw its detections. Needs no download."""

import argparse
import itertools
from pathlib import Path
from typing import TextIO

from rs_plugins.cli.tables import print_report

EXAMPLE = "demo --out out/demo"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="default: out/demo, or the next free out/demo-N"
    )


def run(args: argparse.Namespace, results: TextIO) -> None:
    from rs_plugins.api.demo import run_demo

    names = itertools.chain(["demo"], (f"demo-{number}" for number in itertools.count(2)))
    out = args.out or next(path for name in names if not (path := Path("out", name)).exists())
    report, picture = run_demo(out)
    print_report(report, results)
    print(f"Detections on held-out scenes: {picture}", file=results)
