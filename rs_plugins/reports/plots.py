"""Pictures of a score, and of the training that led to it."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rs_plugins.imagery.finding import PICTURE_MARK
from rs_plugins.scoring.counting import CountReport
from rs_plugins.scoring.report import Report

_MOST_LEGEND_ROWS = 20


def plot_training(
    path: Path, losses: np.ndarray, last_step: int, report: Report | CountReport
) -> None:
    """The loss of the steps up to ``last_step``, beside the last validation."""
    if not len(losses) and isinstance(report, Report):
        plot_curves(path, report)
        return
    figure = Figure(figsize=(12, 4.5), layout="constrained")
    loss_axes, curve_axes = figure.subplots(1, 2)
    if len(losses):
        window = max(1, len(losses) // 50)
        smooth = np.convolve(losses, np.ones(window) / window, "valid")
        loss_axes.plot(np.arange(last_step - len(smooth), last_step) + 1, smooth)
    loss_axes.set(xlabel="step", ylabel="loss", title="Training")
    if isinstance(report, Report):
        _draw_curves(curve_axes, report)
    else:
        curve_axes.axline((0, 0), slope=1, color="grey", linewidth=0.8)
        curve_axes.scatter(report.labelled.sum(axis=1), report.counted.sum(axis=1), s=10)
        curve_axes.set(xlabel="objects", ylabel="counted", title=f"MAE {report.total['MAE']:.2f}")
    _save(figure, path)


def plot_curves(path: Path, report: Report, title: str | None = None) -> None:
    """Each class's precision against recall. The title is the mAP unless one is given."""
    figure = Figure(figsize=(6, 5))
    _draw_curves(axes := figure.subplots(), report)
    if title is not None:
        axes.set_title(title)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    mark = dict(Software=PICTURE_MARK) if path.suffix.lower() == ".png" else None
    figure.savefig(path, dpi=110, bbox_inches="tight", metadata=mark)


def _draw_curves(axes: Axes, report: Report) -> None:
    """A dot marks each class's threshold."""
    lines, points = [], report.operating_points
    for index, (name, curve) in enumerate(report.curves.items()):
        style = ("-", "--", ":", "-.")[index // 10 % 4]
        lines += axes.plot(curve.recall, curve.precision, style)
        if name in points:
            axes.plot(points[name].recall, points[name].precision, "o", color=lines[-1].get_color())
    axes.set(
        xlabel="recall",
        ylabel="precision",
        xlim=(0, 1),
        ylim=(0, 1.02),
        title=f"mAP {report.mean_ap:.3f}",
    )
    legend = axes.legend(
        lines,
        [f"{ap:.3f} {name}" for name, ap in report.ap.items()],
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=len(lines) // _MOST_LEGEND_ROWS + 1,
        fontsize="small",
    )
    for text in legend.get_texts():
        # A class name with dollar signs is not a formula.
        text.set_parse_math(False)
