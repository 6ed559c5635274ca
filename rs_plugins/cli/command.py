"""How a command is declared, the arguments that several share, and how results are printed."""

import argparse
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from rs_plugins.progress import say

if TYPE_CHECKING:
    from rs_plugins.scoring.counting import CountReport
    from rs_plugins.scoring.report import Report

Argument = tuple[list[str], dict[str, Any]]
Run = Callable[[argparse.Namespace, TextIO], None]


@dataclass(frozen=True)
class Command:
    run: Run
    """Its name and docstring are the command's. It prints results to the stream that it gets."""
    example: str
    arguments: Sequence[Argument]
    runs_network: bool


def command(
    example: str, *arguments: Argument, runs_network: bool = False
) -> Callable[[Run], Command]:
    return lambda run: Command(run, example, arguments, runs_network)


def option(names: str, metavar: str | None, help: str, **settings: Any) -> Argument:
    return names.split(), dict(metavar=metavar, help=help, **settings)


def path(names: str, metavar: str, help: str, **settings: Any) -> Argument:
    return option(names, metavar, help, type=Path, **settings)


def flag(name: str, help: str) -> Argument:
    return [name], dict(action="store_true", help=help)


def share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return float(text)


def band(text: str) -> int | str:
    return int(text) if text.lstrip("-").isdecimal() else text


def launcher_in_use() -> str:
    return "pytorch" if "TORCHELASTIC_RUN_ID" in os.environ else "none"


BANDS = option(
    "--bands",
    "BAND",
    "those to read, by number from 1 or by name; one is grey",
    type=band,
    nargs="+",
)
ZOOM = option("--zoom", "Z", "resize the images by this factor; default: found", type=float)
DEVICE = option("--device", "cpu|cuda|cuda:N", "default: the GPU, if any")
LABELS = path("--labels", "FILE_OR_DIR", "take the labels from here, even corrected predictions")
OUT = path("--out", "DIR", "the folder to write to", required=True)
OVERWRITE = flag("--overwrite", "replace an earlier run's files")
JSON = flag("--json", "print the result as JSON")
DOTA_PROTOCOLS = ["dota-v1.0", "dota-v1.5", "dota-v2.0"]


def arguments_of(args: argparse.Namespace, *unwanted: str) -> dict[str, Any]:
    """The API's arguments have the same names as the command's options."""
    return {key: value for key, value in vars(args).items() if key not in ("command", *unwanted)}


def print_table(rows: Sequence[Sequence[str]], results: TextIO) -> None:
    widths = [
        max(len(row[column]) for row in rows if len(row) > column) for column in range(len(rows[0]))
    ]
    for first, *others in rows:
        cells = [first.ljust(widths[0]), *map(str.rjust, others, widths[1:])]
        print("  ".join(cells).rstrip(), file=results)


def print_report(
    report: "Report | CountReport | None", results: TextIO, as_json: bool = False
) -> None:
    if report and as_json:
        print(json.dumps(report.as_dict()), file=results)
        say(*report.remarks)
    elif report:
        print_table(report.table(), results)
        results.writelines(f"{each}\n" for each in report.notes)
