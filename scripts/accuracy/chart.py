"""Draw the README's chart from the table of equal training time in the manual."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[2] / "docs"
OURS, PEERS = "#1668b4", "#8a8a8a"


def rows_for(dataset: str) -> list[list[str]]:
    page = (DOCS / "reference/accuracy.md").read_text()
    table = re.findall(rf"^\| {dataset} .*\n.*\n((?:\|.*\n)+)", page, re.MULTILINE)[0]
    return [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table.splitlines()]


def main() -> None:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    for axes, dataset in zip(figure.subplots(1, 2), ("NWPU", "SSDD"), strict=True):
        for name, score, *_, milliseconds in rows_for(dataset):
            point = float(milliseconds.replace(",", "")), float(score)
            colour = PEERS if name.startswith(("stock", "YOLO")) else OURS
            axes.scatter(*point, color=colour)
            label = name.removeprefix("stock ").removesuffix("_quick.py")
            axes.annotate(
                label, point, (0, 6), textcoords="offset points", ha="center", color=colour
            )
        axes.set(title=dataset, xlabel="milliseconds an image")
        axes.margins(0.25, 0.15)
        axes.set_xlim(left=0)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supylabel("mAP after 400 s of training", size="medium")
    figure.savefig(DOCS / "images/accuracy_and_speed.png", dpi=100)


if __name__ == "__main__":
    main()
