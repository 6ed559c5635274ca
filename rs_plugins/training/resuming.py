"""A run's saved plan, and which settings may change when the run is resumed."""

import fnmatch
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from rs_plugins.errors import InputError
from rs_plugins.files.outputs import staged
from rs_plugins.files.text import parse_json, read_text
from rs_plugins.inference.card import ModelCard
from rs_plugins.training.plan import TrainingPlan

PLAN, VERSION = "plan.json", 1
_COMPARED = (
    "model train_dataloader train_cfg optim_wrapper param_scheduler auto_scale_lr boosting "
    "randomness"
).split()
# These may change, and take effect from the step that the run has reached.
_MAY_CHANGE = (
    "train_cfg.*",
    "param_scheduler*",
    "auto_scale_lr*",
    "model.test_cfg*",
    "*.init_cfg*",
    "optim_wrapper.type",
    "optim_wrapper.clip_grad*",
    *(f"optim_wrapper.optimizer.{key}" for key in "lr weight_decay momentum betas* eps".split()),
    "train_dataloader.*data_root",
    *(f"train_dataloader.{key}" for key in ("num_workers", "persistent_workers", "pin_memory")),
)
_REMEDY = "Go back to it, or start again with --overwrite, --from or another --work-dir."


def _flat(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping | list | tuple) and value:
        children = value.items() if isinstance(value, Mapping) else enumerate(value)
        for key, child in children:
            yield from _flat(child, f"{name}.{key}")
    elif value is not None:
        yield name, value if isinstance(value, bool | int | float | str) else repr(value)


def _settings(config: Config) -> dict[str, Any]:
    return dict(pair for name in _COMPARED for pair in _flat(config.get(name), name))


def save_plan(plan: TrainingPlan, config: Config, folder: Path) -> None:
    content = dict(
        plan_version=VERSION,
        card=plan.card.as_data(),
        settings=_settings(config),
        splits=plan.fingerprint,
    )
    with staged(folder) as scratch:
        (scratch / PLAN).write_text(json.dumps(content, indent=1) + "\n")


def saved_plan(folder: Path) -> dict[str, Any] | None:
    if not (path := folder / PLAN).exists():
        return None
    content = parse_json(read_text(path), path)
    if not isinstance(content, dict) or content.get("plan_version") != VERSION:
        raise InputError(f"{path} is not a plan of this release. Upgrade rs-plugins.")
    return content


def saved_card(saved: Mapping[str, Any], folder: Path) -> ModelCard:
    return ModelCard.from_data(saved["card"], folder / PLAN)


def applied_changes(
    saved: Mapping[str, Any], plan: TrainingPlan, config: Config, folder: Path
) -> list[str]:
    """Describe each change that resuming will apply, or refuse one that it cannot."""
    before, now = saved["splits"]["train"], plan.fingerprint["train"]
    for what, names in dict(
        new=now.keys() - before.keys(),
        gone=before.keys() - now.keys(),
        changed={name for name in now.keys() & before.keys() if now[name] != before[name]},
    ).items():
        if names:
            raise InputError(
                f"The dataset is not that of the run in {folder}: {len(names)} training images or "
                f"their labels are {what}, such as {min(names)}. {_REMEDY}"
            )
    before, now = saved["settings"], _settings(config)
    changes = {
        name: f"{name} was {before.get(name, 'unset')} and is now {now.get(name, 'unset')}"
        for name in dict.fromkeys([*before, *now])
        if before.get(name) != now.get(name)
    }
    allowed = {name for pattern in _MAY_CHANGE for name in fnmatch.filter(changes, pattern)}
    if fixed := [changes[name] for name in changes if name not in allowed]:
        raise InputError(
            f"The run in {folder} cannot go on with other settings: {'; '.join(fixed[:4])}. "
            + _REMEDY
        )
    return list(changes.values())
