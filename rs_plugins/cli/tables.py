"""Results as plain text."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from rs_plugins.scoring.counting import CountReport
    from rs_plugins.scoring.report import Report


def print_table(rows: Sequence[Sequence[str]], results: TextIO) -> None:
    widths = [
        max(len(row[column]) for row in rows if len(row) > column) for column in range(len(rows[0]))
    ]
    for first, *others in rows:
        cells = [first.ljust(widths[0]), *map(str.rjust, others, widths[1:])]
        print("  ".join(cells).rstrip(), file=results)


def print_report(
    report: "Report | CountReport | None",
    results: TextIO,
    as_json: bool = False,
    thresholds: bool = True,
) -> None:
    if report is None:
        return
    if as_json:
        print(json.dumps(report.as_dict(thresholds)), file=results)
        return
    print_table(report.table(), results)
    for name, count in getattr(report, "unlabelled", {}).items():
        print(
            f"{name} has {count} detections but no labels to find, and is not in the mean.",
            file=results,
        )
