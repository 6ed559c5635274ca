"""Train and score each row of a table, and write the accuracy table. Run it again to resume."""

import argparse
import json
import multiprocessing
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mmengine.config import Config

from scripts.accuracy.run import ELONGATED, RESULT, Run

COLUMNS = {
    "mAP": "{mAP50:.3f}",
    "its noise": "{noise:.3f}",
    "mAP at 0.75": "{mAP75:.3f}",
    "steps": "{steps}",
    "training, s": "{training:.0f}",
    "an image, s": "{prediction:.3f}",
    f"found, of those over {ELONGATED}:1": "{elongated_found} of {elongated}",
}


def runs_of(table: Path, name: str, data: Path, out: Path, seconds: float | None) -> list[Run]:
    def folder(title: str, seed: int) -> Path:
        return out / name / re.sub(r"\W+", "_", f"{title} {seed} {seconds or 'whole'}").lower()

    return [
        Run(table, title, data, seed, seconds, folder(title, seed))
        for title, row in Config.fromfile(table).rows.items()
        if name in row.get("only", [name])
        for seed in row.get("seeds", {}).get(name, [0])
    ]


def markdown(name: str, runs: list[Run]) -> str:
    lines = [[name, "seed", *COLUMNS], ["---"] * (2 + len(COLUMNS))]
    for run in runs:
        if (run.folder / RESULT).exists():
            figures = json.loads((run.folder / RESULT).read_text())
            cells = [form.format_map(figures) for form in COLUMNS.values()]
            lines.append([run.row, str(run.seed), *cells])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def succeeds(run: Run, threads: int) -> bool:
    process = multiprocessing.get_context("spawn").Process(target=run.finish, args=(threads,))
    process.start()
    process.join()
    return process.exitcode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="see scripts/accuracy/tables")
    parser.add_argument("--data", nargs="+", metavar="NAME=DIR", required=True)
    parser.add_argument("--out", type=Path, required=True, help="finished runs in it are kept")
    parser.add_argument("--seconds", type=int, help="for each run; by default its own length")
    parser.add_argument("--rows", nargs="+", help="train only these")
    parser.add_argument("--jobs", type=int, default=1, help="runs side by side")
    parser.add_argument("--threads", type=int, help="for each run; by default its share of cores")
    args = parser.parse_args()
    if not all("=" in each for each in args.data):
        parser.error("--data takes NAME=DIR, such as ssdd=data/ssdd")
    if unknown := set(args.rows or ()) - set(Config.fromfile(args.table).rows):
        parser.error(f"{args.table} has no row {unknown.pop()!r}")

    datasets = dict(each.split("=", 1) for each in args.data)
    runs = {
        name: runs_of(args.table, name, Path(at), args.out, args.seconds)
        for name, at in datasets.items()
    }
    waiting = [
        run
        for each in runs.values()
        for run in each
        if not (run.folder / RESULT).exists() and (not args.rows or run.row in args.rows)
    ]
    threads = args.threads or max(1, len(os.sched_getaffinity(0)) // args.jobs)
    with ThreadPoolExecutor(args.jobs) as pool:
        outcomes = list(pool.map(lambda run: succeeds(run, threads), waiting))

    text = "\n".join(markdown(name, each) for name, each in runs.items())
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "table.md").write_text(text)
    print(text)
    if failed := [str(run.folder) for run, ok in zip(waiting, outcomes, strict=True) if not ok]:
        sys.exit(f"These runs failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
