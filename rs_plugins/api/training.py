"""Training a config, and scoring a checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rs_plugins.api.loading import PathLike, optional_path
from rs_plugins.api.stack import load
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
    run = load("training.run")
    paths = map(optional_path, (data, labels, work_dir, start_from))
    flags = trainval, resume, overwrite, amp
    rest = device, verbose, options, launcher
    return run.train(run.Request(Path(config), *paths, refit, bands, steps, *flags, *rest))


def test(
    config: PathLike,
    checkpoint: PathLike,
    data: PathLike | None = None,
    *,
    labels: PathLike | None = None,
    split: str | None = None,
    bands: Choice | None = None,
    device: str | None = None,
    work_dir: PathLike | None = None,
    show_dir: PathLike | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    options: Mapping[str, Any] | None = None,
    launcher: str = "none",
) -> Report | CountReport | None:
    """Score a ``model.pth`` or a training checkpoint. The other arguments are as for ``train``.

    Args:
        split: By default that of the config's ``test_dataloader``, or else ``val``.
        work_dir: Gets ``test_metrics.json``.
        show_dir: Gets a picture of each image. It lies in ``work_dir``, if that is given.
        out: A folder for Task 1 files, or a ``.pkl`` file for MMDetection's tools.
    """
    paths = dict(labels=labels, work_dir=work_dir, show_dir=show_dir, out=out)
    return load("training.testing").test(
        Path(config),
        Path(checkpoint),
        optional_path(data),
        **{name: optional_path(path) for name, path in paths.items()},
        split=split,
        bands=bands,
        device=device,
        overwrite=overwrite,
        options=options,
        launcher=launcher,
    )
