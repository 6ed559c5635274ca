"""The ``rs-plugins`` command. Each command imports the heavy parts only when it runs."""

import argparse
import contextlib
import io
import os
import sys
from collections.abc import Sequence

from rs_plugins import __version__, native
from rs_plugins.cli import files, scenes, training
from rs_plugins.errors import RsPluginsError

COMMANDS = {
    each.run.__name__: each
    for each in (
        *(training.demo, files.check, training.train, training.test),
        *(
            scenes.predict,
            scenes.count,
            scenes.sample,
            scenes.estimate,
            scenes.review,
            training.export,
        ),
        *(files.merge, files.score, files.submit, files.convert, files.env),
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
    for name, each in COMMANDS.items():
        about, example = each.run.__doc__, f"example:\n  rs-plugins {each.example}"
        own = commands.add_parser(
            name,
            help=about,
            description=about,
            epilog=example,
            formatter_class=parser.formatter_class,
        )
        for names, settings in each.arguments:
            own.add_argument(*names, **settings)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    command, results = COMMANDS[args.command], sys.stdout
    if command.runs_network:
        native.keep_freed_memory()
    if isinstance(results, io.TextIOWrapper):
        # A class name must not end a run in a terminal that cannot show it.
        results.reconfigure(errors="backslashreplace")
    try:
        # OpenMMLab logs to standard output, even while it is imported.
        with contextlib.redirect_stdout(sys.stderr):
            command.run(args, results)
        return 0
    except BrokenPipeError:
        # The reader has seen enough, as `head` has. Nothing more may be flushed to it.
        os.dup2(os.open(os.devnull, os.O_WRONLY), results.fileno())
        return 1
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
