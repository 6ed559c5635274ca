"""A config's schedule, at another length."""

from collections.abc import Mapping, Sequence
from typing import Any

from rs_plugins.engine.configs import type_of
from rs_plugins.errors import InputError

_WARM_UPS = ("LinearLR", "QuadraticWarmupLR")


def at_length(
    loop: Mapping[str, Any], schedulers: Any, steps: int
) -> tuple[dict[str, Any], list[dict[str, Any]] | None]:
    """``train_cfg`` and ``param_scheduler`` for that many steps, with every drop in its place."""
    if steps < 1:
        raise InputError(f"--steps must be 1 or more, not {steps}.")
    length = loop.get("max_iters") or loop["max_epochs"]
    listed: Sequence[Mapping[str, Any]] = (
        [schedulers] if isinstance(schedulers, Mapping) else schedulers or ()
    )
    scaled = []
    for each in listed:
        scheduler = {**each, "by_epoch": False, "convert_to_iter_based": False}
        if type_of(each) in _WARM_UPS and not each.get("begin") and not each.get("by_epoch", True):
            scheduler["end"] = max(2, min(each["end"], steps // 5))
        else:
            for key in ("begin", "end", "T_max", "step_size"):
                if each.get(key):
                    scheduler[key] = max(1 + (key == "end"), round(each[key] * steps / length))
            if "milestones" in each:
                scheduler["milestones"] = [round(at * steps / length) for at in each["milestones"]]
        if scheduler.get("begin", 0) < scheduler.get("end", steps):
            scaled.append(scheduler)
    # Validation is costly, and a short run needs only the last one.
    interval = steps if "max_epochs" in loop else min(steps, loop.get("val_interval", steps))
    interval = steps if loop.get("val_interval") == length else interval
    return dict(type="IterBasedTrainLoop", max_iters=steps, val_interval=interval), scaled or None
