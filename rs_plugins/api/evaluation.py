"""Comparing a model with labels: its score, and where the two disagree."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from rs_plugins.api.loading import PathLike, model_for, optional_path
from rs_plugins.api.stack import require_stack
from rs_plugins.api.survey import process_group, takes_options
from rs_plugins.datasets.reading import read_dataset
from rs_plugins.files.findings import Findings
from rs_plugins.files.outputs import locked, refuse_inputs, refuse_to_replace, staged
from rs_plugins.formats.labels.record import files_of
from rs_plugins.geometry.objects import PROPOSAL
from rs_plugins.imagery.bands import Choice
from rs_plugins.inference.evaluation import Evaluation
from rs_plugins.inference.model import Model
from rs_plugins.inference.options import Options
from rs_plugins.inference.tasks.detection import DetectionTask
from rs_plugins.reports.pictures import write_pictures
from rs_plugins.reports.prediction_files import PredictionFiles
from rs_plugins.reports.review_page import LAYER, PAGE, TABLE, write_review
from rs_plugins.scoring.counting import CountReport
from rs_plugins.scoring.report import Report
from rs_plugins.scoring.review import Review

TEST_METRICS = "test_metrics.json"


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
    """Score a ``model.pth`` or a training checkpoint.

    Args:
        config: A config file, or the bare name of one of ours.
        checkpoint: The weights to score.
        data: A dataset in any format that we read. By default it is the config's.
        labels: The file or folder to take labels from.
        split: By default that of the config's ``test_dataloader``, or else ``val``.
        bands: The bands to read, by number from 1 or by name, in place of the model's choice.
        device: ``cpu``, ``cuda`` or ``cuda:N``. By default the GPU, if there is one.
        work_dir: Gets ``test_metrics.json``.
        show_dir: Gets a picture of each image. It lies in ``work_dir``, if that is given.
        out: A folder for Task 1 files, or a ``.pkl`` file for MMDetection's tools.
        overwrite: Replace the files of an earlier run.
        options: Config entries to replace, by dotted name.
        launcher: MMEngine's name for how the processes were started.

    Returns:
        The score; None in all but the first process of a distributed run.
    """
    require_stack()
    from rs_plugins.training.settings import read_config
    from rs_plugins.training.testing import set_up_test

    model, scenes, scorer, whole_scenes, group = set_up_test(
        read_config(config, options),
        Path(checkpoint),
        data=optional_path(data),
        labels=optional_path(labels),
        split=split,
        options=Options(bands=bands, device=device, launcher=launcher),
    )
    folder, out = optional_path(work_dir), optional_path(out)
    pictures = Path(work_dir or "", show_dir) if show_dir else None
    task = model.task.as_detector() if out or pictures else None
    is_pickle = out and out.suffix.lower() in (".pkl", ".pickle")
    dota_files = PredictionFiles(task, out, "dota") if task and out and not is_pickle else None
    files = [folder and folder / TEST_METRICS, out if is_pickle else None]
    files += [pictures / f"{each.name}.png" for each in scenes] if pictures else []
    files += [out / name for name in dota_files.files({})] if out and dota_files else []
    refuse_inputs(filter(None, files), [Path(checkpoint), *files_of(scenes)])
    if not overwrite:
        refuse_to_replace(filter(None, files), "Choose another place, or pass --overwrite.")
    evaluation = Evaluation.of(model, scenes, scorer, group, "Testing")
    if group.rank > 0:
        return None
    report = evaluation.report(whole_scenes)
    if folder:
        with staged(folder) as scratch:
            (scratch / TEST_METRICS).write_text(json.dumps(report.as_dict(True), indent=2) + "\n")
    if task:
        _write_detections(evaluation, task, out, dota_files, pictures)
    return report


def _write_detections(
    evaluation: Evaluation,
    task: DetectionTask,
    out: Path | None,
    dota_files: PredictionFiles | None,
    pictures: Path | None,
) -> None:
    found = {name: each[each.labels != PROPOSAL] for name, each, _, _ in evaluation.images}
    sources = dict(zip(found, evaluation.sources, strict=True))
    if out and dota_files:
        dota_files.write_common(partial(staged, out), sources, found)
    elif out:
        from rs_plugins.training.testing import dump_results

        dump_results(out, sources, found)
    if pictures:
        for name, source in sources.items():
            with staged(pictures) as scratch, source.open() as scene:
                shown = task.shown(found[name])
                write_pictures(scratch, name, scene, shown, task.card.classes, scores=True)


@takes_options
def review(
    model: Model | PathLike,
    data: PathLike,
    out: PathLike | None = None,
    *,
    split: str | None = None,
    labels: PathLike | None = None,
    **options: Any,
) -> Review:
    """Sort each disagreement between a model, at its own thresholds, and a dataset's labels.

    Args:
        model: A loaded model, or the path of a ``model.pth`` or an ONNX file.
        data: A dataset in any format that we read.
        out: Gets ``review.html``, ``review.csv``, and for georeferenced scenes ``review.gpkg``.
        split: By default ``val``, or all of a dataset that has no splits.
        labels: The file or folder to take labels from.
        **options: Any of :class:`Options`.
    """
    folder, findings, chosen = optional_path(out), Findings(), Options(**options)
    if folder and not chosen.overwrite:
        files = (folder / name for name in (PAGE, TABLE, LAYER))
        refuse_to_replace(files, "Choose another --out, or pass --overwrite.")
    dataset = read_dataset(Path(data), findings, labels=optional_path(labels))
    scenes = dataset.named(split, for_testing=True)
    findings.log()
    refuse_inputs((folder / name for name in (TABLE, LAYER) if folder), files_of(scenes))
    group, model = process_group(chosen.launcher), model_for(model, chosen)
    model.task.as_detector()
    evaluation = Evaluation.of(model, scenes, group=group, title="Reviewing")
    result = evaluation.review()
    if folder and group.rank == 0:
        with locked(folder), staged(folder) as scratch:
            title = f"Review of {dataset.root.absolute().name}" + f", {split}" * bool(split)
            write_review(scratch, result, evaluation.sources, title)
    return result
