"""Write a model as one ONNX file, which runs without torch."""

import argparse
from pathlib import Path
from typing import TextIO

from rs_plugins.cli.common import arguments_of

EXAMPLE = "export out/run/model.pth --out model.onnx"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a model.pth")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE.onnx", help="the file to write"
    )
    parser.add_argument("--config", type=Path, help="for another checkpoint of that config")
    parser.add_argument(
        "--int8", type=Path, metavar="DATASET", help="use 8-bit convolutions, calibrated on it"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace that file")


def run(args: argparse.Namespace, results: TextIO) -> None:
    from rs_plugins import api

    api.export(**arguments_of(args))
    print(f"Its output agrees with torch's: {args.out}", file=results)
