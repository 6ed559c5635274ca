"""A MkDocs hook that puts every command's help into the page that asks for it."""

import argparse
import os
from typing import Any

from rs_plugins.cli import build_parser

MARKER = "<!-- commands -->"


def on_page_markdown(markdown: str, **_: Any) -> str:
    if MARKER not in markdown:
        return markdown
    os.environ["COLUMNS"] = "90"
    (commands,) = (
        each for each in build_parser()._actions if isinstance(each, argparse._SubParsersAction)
    )
    sections = (
        f"## {name}\n\n```text\n{parser.format_help()}```\n"
        for name, parser in commands.choices.items()
    )
    return markdown.replace(MARKER, "\n".join(sections))
