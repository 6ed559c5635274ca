"""What several commands share."""

import argparse
import json
import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from rs_plugins.cli.stack import first_problem
from rs_plugins.errors import InputError, InstallError

if TYPE_CHECKING:
    from rs_plugins.scoring.dota import Report


def load_api(module: str = "rs_plugins.api") -> Any:
    if problem := first_problem():
        raise InstallError(problem)
    return import_module(module)


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="a folder that holds train/ and val/"
    )
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        metavar="K=V",
        help="replace config entries",
    )
    parser.add_argument("--json", action="store_true", help="print the score as JSON")
    parser.add_argument(
        "--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none", help="set by mim"
    )
    parser.add_argument("--local-rank", "--local_rank", default="0", help=argparse.SUPPRESS)


def config_arguments(args: argparse.Namespace) -> dict[str, Any]:
    from mmengine.config import DictAction

    os.environ.setdefault("LOCAL_RANK", args.local_rank)
    for option in args.cfg_options:
        if "=" not in option:
            raise InputError(f"--cfg-options takes KEY=VALUE, not {option!r}.")
    parsed = argparse.Namespace()
    DictAction([], "options")(None, parsed, args.cfg_options)
    return dict(data=args.data, options=parsed.options, launcher=args.launcher)


def print_report(report: "Report | None", results: TextIO, as_json: bool = False) -> None:
    if report is None:
        return
    if as_json:
        print(json.dumps(report.as_dict()), file=results)
        return
    rows = [*report.ap.items(), ("mAP", report.mean_ap)]
    width = max(len(name) for name, _ in rows)
    for name, value in rows:
        print(f"{name:<{width}}  {value:.4f}", file=results)
