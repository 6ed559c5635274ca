"""Training a config, and the demo, which trains one on generated scenes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rs_plugins.api.loading import PathLike, load_model, optional_path
from rs_plugins.api.stack import require_stack
from rs_plugins.files.outputs import refuse_to_replace, staged
from rs_plugins.imagery.bands import Choice
from rs_plugins.imagery.drawing import write_png
from rs_plugins.reports.pictures import contact_sheet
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
        trainval: Also train on ``val``. The score and the thresholds are then optimistic.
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


def run_demo(out: Path) -> tuple[Report | CountReport | None, Path]:
    """Return the score on held-out scenes, and the path of a picture of six of them."""
    from rs_plugins.datasets.synthetic import write_dataset  # It needs OpenCV.

    data, picture = out / "data", out / "detections.png"
    refuse_to_replace([data, picture, out / "model.pth"], "Choose another --out.")
    with staged(data) as scratch:
        write_dataset(scratch, train=200, val=40)
    report = train("ape_demo.py", data, out)

    model = load_model(out / "model.pth")
    found = [model.detect(image) for image in sorted(data.glob("val/images/*"))[:6]]
    with staged(out) as scratch:
        write_png(scratch / picture.name, contact_sheet(found), is_result=True)
    return report, picture
