"""The ``rs-plugins`` command. Each command's module imports the heavy parts only when it runs."""

import argparse
import contextlib
import io
import sys
from collections.abc import Sequence
from typing import Any

from rs_plugins import __version__
from rs_plugins.cli import (
    check,
    convert,
    count,
    demo,
    env,
    export,
    merge,
    predict,
    review,
    score,
    submit,
    test,
    train,
)
from rs_plugins.errors import RsPluginsError

COMMANDS = {
    module.__name__.rpartition(".")[2]: module
    for module in (
        *(demo, check, train, test, predict, count, review, export),
        *(merge, score, submit, convert, env),
    )
}
# It comes in several builds that overwrite one another, so a plain install picks none.
LEFT_TO_THE_USER = {"cv2": "opencv-python-headless"}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rs-plugins",
        description="Find and count objects in aerial and satellite images.",
        epilog="example:\n  rs-plugins demo",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        about: dict[str, Any] = dict(help=module.__doc__, description=module.__doc__)
        example = f"example:\n  rs-plugins {module.EXAMPLE}"
        layout = argparse.RawDescriptionHelpFormatter
        module.add_arguments(
            commands.add_parser(name, **about, epilog=example, formatter_class=layout)
        )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    results = sys.stdout
    if isinstance(results, io.TextIOWrapper):
        # A class name must not end a run in a terminal that cannot show it.
        results.reconfigure(errors="backslashreplace")
    try:
        # OpenMMLab logs to standard output, even while it is imported.
        with contextlib.redirect_stdout(sys.stderr):
            return COMMANDS[args.command].run(args, results) or 0
    except (RsPluginsError, OSError) as error:
        print(f"rs-plugins: error: {error}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        if error.name not in LEFT_TO_THE_USER:
            raise
        cure = f"pip install {LEFT_TO_THE_USER[error.name]}"
        print(f"rs-plugins: error: This needs {error.name}. Run `{cure}`.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
