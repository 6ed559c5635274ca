"""The picture that a training run leaves."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from rs_plugins.scoring.dota import Report


def plot_training(path: Path, losses: np.ndarray, last_step: int, report: Report) -> None:
    """The loss of the steps up to ``last_step``, and each class's precision against recall."""
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    loss_axes, curve_axes = figure.subplots(1, 2)
    if len(losses):
        window = max(1, len(losses) // 50)
        smooth = np.convolve(losses, np.ones(window) / window, "valid")
        loss_axes.plot(np.arange(last_step - len(smooth), last_step) + 1, smooth)
    loss_axes.set(xlabel="step", ylabel="loss", title="Training")

    lines = [curve_axes.plot(curve.recall, curve.precision)[0] for curve in report.curves.values()]
    curve_axes.set(
        xlabel="recall",
        ylabel="precision",
        xlim=(0, 1),
        ylim=(0, 1.02),
        title=f"Validation: mAP {report.mean_ap:.3f}",
    )
    legend = curve_axes.legend(
        lines,
        [f"{ap:.3f} {name}" for name, ap in report.ap.items()],
        loc="lower left",
        fontsize="small",
    )
    for text in legend.get_texts():
        # A class name with dollar signs is not a formula.
        text.set_parse_math(False)
    figure.savefig(path, dpi=110)
