"""Report what a dataset, a folder of labels or a submission zip holds, and what is wrong."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from rs_plugins.cli.common import DOTA_PROTOCOLS, add_labels_argument
from rs_plugins.cli.tables import print_table
from rs_plugins.errors import InputError

if TYPE_CHECKING:
    import numpy as np

_MOST_FAULTS_SHOWN = 30

EXAMPLE = "check my_data --draw"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="DATASET_OR_LABELS_OR_ZIP")
    parser.add_argument(
        "--draw",
        type=Path,
        nargs="?",
        const=Path("out/check"),
        metavar="DIR",
        help="draw the labels on sample images; default: out/check",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace earlier pictures")
    parser.add_argument(
        "--protocol", choices=DOTA_PROTOCOLS, help="the version of a zip, or of the labels to read"
    )
    add_labels_argument(parser)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(args: argparse.Namespace, results: TextIO) -> None:
    from rs_plugins.datasets.checking import check_dataset
    from rs_plugins.datasets.samples import draw_samples
    from rs_plugins.files.outputs import refuse_to_replace, staged
    from rs_plugins.formats.results.submission import check_submission

    if args.path.suffix.lower() == ".zip":
        images, counts, faults = check_submission(args.path, args.protocol)
        heading, notes, added = [f"{images} images"], [], {}
        rows = [["class", "detections"], *([name, str(count)] for name, count in counts.items())]
    else:
        found = check_dataset(args.path, args.labels, args.protocol)
        images, heading = len(found.dataset.scenes), found.summary
        added = dict(read=heading)
        faults, notes = found.findings.faults, found.findings.notes
        counts = {name: len(sides) for name, sides in found.sides.items()}
        rows = [["class", "objects", "length (least / median / most)", "width", "length / width"]]
        rows += [[name, str(len(sides)), *_ranges(sides)] for name, sides in found.sides.items()]

    if args.json:
        report = dict(images=images, objects=counts, problems=faults + notes)
        print(json.dumps(report | added), file=results)
    else:
        print(*heading, sep="\n", file=results)
        print_table(rows, results)
        problems = faults[:_MOST_FAULTS_SHOWN] + notes
        print("\n".join(f"- {each}" for each in problems) or "No problems.", file=results)
    if faults:
        more = f" There are {len(faults) - 1} more faults; --json lists all." * (len(faults) > 1)
        raise InputError(faults[0] + more)
    if args.draw and args.path.suffix.lower() != ".zip":
        with staged(args.draw) as scratch:
            draw_samples(found.dataset.scenes, scratch)
            if not args.overwrite:
                pictures = (
                    args.draw / path.relative_to(scratch) for path in scratch.rglob("*.png")
                )
                refuse_to_replace(
                    pictures, "Name another folder after --draw, or pass --overwrite."
                )
        print(f"Labels on sample images: {args.draw}", file=None if args.json else results)


def _ranges(sides: "np.ndarray") -> list[str]:
    import numpy as np

    solid = sides[sides[:, 1] > 0]
    columns = ((sides[:, 0], 0), (sides[:, 1], 0), (solid[:, 0] / solid[:, 1], 1))
    return [
        " / ".join(f"{value:.{digits}f}" for value in np.percentile(values, [0, 50, 100]))
        if len(values)
        else ""
        for values, digits in columns
    ]
