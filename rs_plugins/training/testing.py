"""Scoring a checkpoint."""

import json
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from mmengine.registry import METRICS, DefaultScope

from rs_plugins.engine.loop import scored
from rs_plugins.engine.model_file import read_with_config
from rs_plugins.engine.processes import chosen_device, join_group
from rs_plugins.engine.torch_runner import torch_model
from rs_plugins.files.findings import Findings
from rs_plugins.files.outputs import refuse_to_replace, staged
from rs_plugins.formats.labels.record import classes_of, spelt_as
from rs_plugins.formats.results.pictures import write_pictures
from rs_plugins.imagery.bands import Choice
from rs_plugins.inference.outputs import Output
from rs_plugins.inference.validation import results_on, sources_of
from rs_plugins.models.common.boxes import as_boxes
from rs_plugins.training.data import test_phase, testing_data
from rs_plugins.training.engine_config import evaluator_of
from rs_plugins.training.options import read_config
from rs_plugins.training.run import dist_settings
from rs_plugins.training.timm_swap import with_timm_backbone

TEST_METRICS = "test_metrics.json"


def test(
    config: Path,
    checkpoint: Path,
    data: Path | None,
    *,
    labels: Path | None,
    split: str | None,
    bands: Choice | None,
    device: str | None,
    work_dir: Path | None,
    show_dir: Path | None,
    out: Path | None,
    overwrite: bool,
    options: Mapping[str, Any] | None,
    launcher: str,
) -> Any:
    settings, place, findings = (
        with_timm_backbone(read_config(config, options)),
        chosen_device(device),
        Findings(),
    )
    card, weights = read_with_config(checkpoint, settings)
    dataset, scenes = testing_data(settings, data, labels, split, findings)
    findings.log()
    if "boosting" in settings:
        scenes = [scene.only(card.classes) for scene in scenes]
    team = join_group(launcher, dist_settings(settings, place))
    with DefaultScope.overwrite_default_scope(card.scope):
        metric = METRICS.build(evaluator_of(settings, test_phase(settings, data)))
    model = torch_model(card, weights, place, checkpoint, getattr(metric, "rpn_recall", False))
    if out or show_dir:
        model.require_boxes()
    show_dir = work_dir / show_dir if work_dir and show_dir else show_dir
    sources = dict(
        zip((each.name for each in scenes), sources_of(model, scenes, bands), strict=True)
    )
    files = [work_dir / TEST_METRICS] if work_dir else []
    files += [show_dir / f"{name}.png" for name in sources] if show_dir else []
    files += _detection_files(out, model, sources) if out else []
    if not overwrite:
        refuse_to_replace(files, "Choose another place, or pass --overwrite.")

    # Objects of a class that the model does not know count as missed.
    known = model.classes
    classes = known + [name for name in classes_of(scenes) if spelt_as(known, name) not in known]
    metric.know_scenes(dataset.whole_scenes)
    results = results_on(model, scenes, bands, team, "Testing")
    scored(model, scenes, results, classes, metric, bands)
    if team.rank > 0:
        return None
    if work_dir:
        with staged(work_dir) as scratch:
            (scratch / TEST_METRICS).write_text(
                json.dumps(metric.report.as_dict(True), indent=2) + "\n"
            )
    if out or show_dir:
        found = {
            name: each[each.labels < len(known)]
            for name, each in zip(sources, results, strict=True)
        }
        _write_results(model, sources, found, out, show_dir)
    return metric.report


def _detection_files(out: Path, model: Any, sources: Mapping[str, Any]) -> list[Path]:
    if out.suffix.lower() in (".pkl", ".pickle"):
        return [out]
    return [out / name for name in Output(model.card, out, "dota").files(sources)]


def _write_results(
    model: Any,
    sources: Mapping[str, Any],
    found: Mapping[str, Any],
    out: Path | None,
    show_dir: Path | None,
) -> None:
    if out and out.suffix.lower() in (".pkl", ".pickle"):
        _dump(out, sources, found)
    elif out:
        Output(model.card, out, "dota").write_all(lambda: staged(out), sources, found)
    for name, source in sources.items() if show_dir else ():
        with staged(Path(show_dir or "")) as scratch, source.open() as scene:
            write_pictures(scratch, name, scene, model.confident(found[name]), model.classes, True)


def _dump(path: Path, sources: Mapping[str, Any], found: Mapping[str, Any]) -> None:
    """As MMDetection's ``DumpDetResults``, which its analysis tools read."""
    samples = [
        dict(
            img_id=name,
            img_path=str(sources[name].path),
            ori_shape=sources[name].size[::-1],
            pred_instances=dict(
                bboxes=as_boxes(torch.from_numpy(each.quads).float()),
                labels=torch.from_numpy(each.labels),
                scores=torch.from_numpy(each.scores).float(),
            ),
        )
        for name, each in found.items()
    ]
    with staged(path.parent) as scratch:
        (scratch / path.name).write_bytes(pickle.dumps(samples))
