"""Training a config."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rs_plugins.api.loading import PathLike, optional_path
from rs_plugins.api.stack import require_stack
from rs_plugins.imagery.bands import Choice
from rs_plugins.scoring.counting import CountReport
from rs_plugins.scoring.report import Report


def train(
    config: PathLike,
    data: PathLike | None = None,
    work_dir: PathLike | None = None,
    *,
    labels: PathLike | None = None,
    start_from: PathLike | None = None,
    refit: bool = False,
    bands: Choice | None = None,
    steps: int | None = None,
    trainval: bool = False,
    resume: bool = False,
    overwrite: bool = False,
    amp: bool = False,
    device: str | None = None,
    verbose: bool = False,
    options: Mapping[str, Any] | None = None,
    launcher: str = "none",
) -> Report | CountReport | None:
    """Train, and leave ``model.pth``, ``metrics.json`` and ``training.png`` in the work folder.

    Args:
        config: A config file, or the bare name of one of ours.
        data: A dataset in any format that we read. Its labels give the classes.
        work_dir: By default the config's, or ``work_dirs/<config name>``.
        labels: The file or folder to take labels from, such as corrected predictions.
        start_from: A trained model of this config, to fine-tune. It keeps its classes, bands,
            radiometry and scale, and gains any new classes.
        refit: Take all those from the new data instead.
        bands: Those to read, by number from 1 or by name. One is read as grey.
        steps: The length of training, in place of the config's.
        trainval: Also learn from ``val``. Its score and thresholds then flatter the model.
        resume: Go on from the work folder's last checkpoint.
        overwrite: Start afresh in a folder that holds an earlier run.
        amp: Use mixed precision.
        device: ``cpu``, ``cuda`` or ``cuda:N``. By default the GPU, if there is one.
        verbose: Show MMEngine's log, which is always in the work folder.
        options: Config entries to replace, by dotted name.
        launcher: MMEngine's name for how the processes were started.

    Returns:
        The last validation; None in all but the first process of a distributed run.
    """
    require_stack()
    from rs_plugins.training.train import TrainOptions, run_training

    return run_training(
        TrainOptions(
            config=Path(config),
            data=optional_path(data),
            labels=optional_path(labels),
            work_dir=optional_path(work_dir),
            start_from=optional_path(start_from),
            refit=refit,
            bands=bands,
            steps=steps,
            trainval=trainval,
            resume=resume,
            overwrite=overwrite,
            amp=amp,
            device=device,
            verbose=verbose,
            overrides=options,
            launcher=launcher,
        )
    )
