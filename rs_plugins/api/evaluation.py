"""Comparing a model with labels: its score, and where the two disagree."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rs_plugins.api.loading import LOADERS, PathLike, model_for, optional_path
from rs_plugins.api.stack import require_stack
from rs_plugins.api.survey import process_group, takes_options
from rs_plugins.datasets.dataset import Dataset
from rs_plugins.datasets.inspection import inspect_images
from rs_plugins.datasets.reading import read_dataset
from rs_plugins.datasets.splitting import scenes_of
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.files.outputs import locked, refuse_inputs, refuse_to_replace, staged
from rs_plugins.formats.labels.record import LabelledImage, files_of
from rs_plugins.geometry.objects import PROPOSAL
from rs_plugins.imagery.bands import Choice
from rs_plugins.inference.batches import ProcessGroup
from rs_plugins.inference.evaluation import Evaluation
from rs_plugins.inference.model import Model
from rs_plugins.inference.options import Options
from rs_plugins.inference.tasks.detection import DetectionTask
from rs_plugins.reports.pictures import write_pictures
from rs_plugins.reports.prediction_files import PredictionFiles
from rs_plugins.reports.review_page import LAYER, PAGE, TABLE, Heading, write_review
from rs_plugins.scoring.counting import CountReport
from rs_plugins.scoring.report import Report
from rs_plugins.scoring.review import Review

TEST_METRICS = "test_metrics.json"


def test(
    config: Model | PathLike,
    checkpoint: PathLike | None = None,
    data: PathLike | None = None,
    *,
    labels: PathLike | None = None,
    split: str | None = None,
    bands: Choice | None = None,
    zoom: float | None = None,
    device: str | None = None,
    work_dir: PathLike | None = None,
    show_dir: PathLike | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    options: Mapping[str, Any] | None = None,
    launcher: str = "none",
) -> Report | CountReport | None:
    """Score a model at its own thresholds: ``test(model, data=...)``, or with its config.

    Args:
        config: A model, loaded or as the path of a ``model.pth`` or an ONNX file. With a
            ``checkpoint``, it is instead a config file, or the bare name of one of ours.
        checkpoint: The weights to score with that config. A ``model.pth`` keeps its own network.
        data: A dataset in any format that we read. By default it is the config's.
        labels: The file or folder to take labels from.
        split: By default the config's, or else ``val``, ``test`` or all of an unsplit dataset.
        bands: The bands to read, by number from 1 or by name, in place of the model's choice.
        zoom: Resize the images by this factor, in place of any that the run would find.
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
    chosen = Options(bands=bands, zoom=zoom, device=device, launcher=launcher)
    data, labels, scorer = optional_path(data), optional_path(labels), None
    if checkpoint is None:
        if data is None or options or str(config).endswith(".py"):
            raise InputError(
                "Give a model and --data DIR, or a config and its checkpoint. Only the second "
                "takes --cfg-options."
            )
        dataset, scenes = _labelled(data, labels, split)
        group, model = process_group(launcher), model_for(config, chosen)
    else:
        if isinstance(config, Model) or Path(config).suffix.lower() in LOADERS:
            raise InputError("A model needs no checkpoint. Name its dataset with --data DIR.")
        if Path(checkpoint).suffix.lower() == ".onnx":
            raise InputError(f"{checkpoint} holds all that it needs. Leave out the config.")
        require_stack()
        from rs_plugins.training.testing import set_up_test

        model, dataset, scenes, scorer, group = set_up_test(
            Path(config), options or {}, Path(checkpoint), data, labels, split, chosen
        )
    folder, out = optional_path(work_dir), optional_path(out)
    pictures = Path(work_dir or "", show_dir) if show_dir else None
    task = model.task.as_detector() if out or pictures else None
    is_pickle = out and out.suffix.lower() in (".pkl", ".pickle")
    dota_files = PredictionFiles(task, out, "dota") if task and out and not is_pickle else None
    files = [folder and folder / TEST_METRICS, out if is_pickle else None]
    files += [pictures / f"{each.name}.png" for each in scenes] if pictures else []
    files += [out / name for name in dota_files.files({})] if out and dota_files else []
    inputs = [*files_of(scenes), *(model.origin.files if model.origin else ())]
    with _writing(filter(None, files), inputs, overwrite, group):
        evaluation = Evaluation.of(model, scenes, scorer, group, "Testing", is_finished=True)
        if group.rank > 0:
            return None
        report = evaluation.report(_with_infos(dataset, scenes))
        if folder:
            with staged(folder) as scratch:
                (scratch / TEST_METRICS).write_text(json.dumps(report.as_dict(), indent=2) + "\n")
        if task:
            _write_detections(evaluation, task, out, dota_files, pictures)
    return report


def _labelled(
    data: Path, labels: Path | None, split: str | None
) -> tuple[Dataset, Sequence[LabelledImage]]:
    findings = Findings()
    dataset = read_dataset(data, findings, labels=labels)
    scenes = scenes_of(dataset, split, for_testing=True)
    findings.log()
    return dataset, scenes


def _with_infos(dataset: Dataset, scenes: Sequence[LabelledImage]) -> Dataset:
    return replace(dataset, infos=inspect_images(scenes, Findings()))


@contextmanager
def _writing(
    files: Iterable[Path], inputs: Iterable[Path], overwrite: bool, group: ProcessGroup
) -> Iterator[None]:
    """Lock the files' folders, and refuse at once to replace what must not be."""
    with ExitStack() as locks:
        refuse_inputs(files := list(files), inputs)
        for folder in {each.parent.resolve() for each in files if group.rank == 0}:
            locks.enter_context(locked(folder))
        if not overwrite:
            refuse_to_replace(files, "Choose another place, or pass --overwrite.")
        yield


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
                write_pictures(
                    scratch, name, scene, shown, task.card.classes, source.resolution, scores=True
                )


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
        split: By default ``val``, ``test``, or all of a dataset that has neither.
        labels: The file or folder to take labels from.
        **options: Any of :class:`Options`.
    """
    folder, chosen = optional_path(out), Options(**options)
    dataset, scenes = _labelled(Path(data), optional_path(labels), split)
    group, model = process_group(chosen.launcher), model_for(model, chosen)
    task, files = model.task.as_detector(), [folder / it for it in (PAGE, TABLE, LAYER) if folder]
    with _writing(files, files_of(scenes), chosen.overwrite, group):
        evaluation = Evaluation.of(model, scenes, group=group, title="Reviewing", is_finished=True)
        result = replace(
            evaluation.review(), remarks=evaluation.remarks(_with_infos(dataset, scenes))
        )
        if folder and group.rank == 0:
            title = f"Review of {dataset.root.absolute().name}" + f", {split}" * bool(split)
            name = str(Path(*model.origin.path.parts[-2:])) if model.origin else "one in memory"
            with staged(folder) as scratch:
                write_review(
                    scratch, result, evaluation.sources, Heading(title, name, task.thresholds)
                )
    return result
