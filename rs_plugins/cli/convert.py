"""Write a dataset again in another label format."""

import argparse
from pathlib import Path
from typing import TextIO

from rs_plugins.cli.common import add_labels_argument

EXAMPLE = "convert my_data --to yolo-obb --out out/yolo"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, metavar="DATASET")
    parser.add_argument("--to", choices=["dota", "yolo-obb", "coco"], required=True)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    add_labels_argument(parser)


def run(args: argparse.Namespace, results: TextIO) -> None:
    from rs_plugins.datasets.conversion import convert
    from rs_plugins.files.findings import Findings

    findings = Findings()
    scenes = convert(args.dataset, args.to, args.out, findings, args.labels)
    findings.log()
    objects = sum(len(scene.labels.objects) for scene in scenes)
    print(f"{objects} objects in {len(scenes)} images: {args.out}", file=results)
