"""A second device on a machine that has none: its tensors are the CPU's, with a mark."""

import traceback
from collections import Counter

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten

DEVICE = torch.device("cpu", 1)
# These take tensors of two devices.
_MIXING = {"copy_", "to", "type_as", "_has_compatible_shallow_copy_type", "__set__", "_parse_to"}
_MIXING |= {"new_tensor", "expand_as", "view_as", "reshape_as", "_fused_adamw_", "_fused_adam_"}
# The host waits for these: it needs a value, or the size of a result.
_WAITING = {"item", "tolist", "cpu", "nonzero", "unique", "bincount", "masked_select"}
_WAITING |= {"__bool__", "__int__", "__float__", "__index__", "equal", "nms_rotated", "nms_quadri"}


def _tensors(values):
    return [each for each in tree_flatten(values)[0] if isinstance(each, torch.Tensor)]


def _is_marked(tensor):
    return tensor.__dict__.get("on_pretend_gpu", False)


class PretendGpu(TorchFunctionMode):
    """Refuses what CUDA would refuse, and counts the places where the host would wait."""

    def __init__(self):
        super().__init__()
        self.waits = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__.partition(".")[0]
        given = _tensors((args, kwargs))
        marked = any(map(_is_marked, given))
        if name == "__get__" and function.__self__.__name__ == "device" and marked:
            return DEVICE
        if marked:
            self._check(name, args, kwargs, given)
        result = function(*args, **kwargs)
        asked = [each for each in (*args, kwargs.get("device")) if isinstance(each, torch.device)]
        if name in ("to", "type_as") and len(given) > 1:
            marked = _is_marked(given[1])
        elif asked or name == "cpu":
            marked = asked == [DEVICE]
        elif name == "copy_":
            return result
        if name == "__set__" and function.__self__.__name__ == "data":
            args[0].on_pretend_gpu = _is_marked(args[1])
        if given and result is given[0] and marked != _is_marked(result):
            result = result.clone()
        for each in _tensors(result):
            each.on_pretend_gpu = marked
        return result

    def _check(self, name, args, kwargs, given):
        if name in ("numpy", "__array__"):
            raise TypeError("A GPU's tensor is no numpy array.")
        indexing = name in ("__getitem__", "__setitem__")
        # An index may stay on the CPU, and so may a single number.
        compared = _tensors((args[0], args[2:])) if indexing else given
        strays = [each for each in compared if each.ndim and not _is_marked(each)]
        if strays and name not in _MIXING:
            raise RuntimeError(f"{name} got a CPU tensor of shape {tuple(strays[0].shape)}.")
        masks = [each for each in _tensors(args[1:2]) if indexing and each.dtype == torch.bool]
        unsized = name == "repeat_interleave" and not isinstance(args[-1], int)
        if name in _WAITING or masks or (unsized and "output_size" not in kwargs):
            stack = traceback.extract_stack()
            place = next(each for each in stack[-3::-1] if "/torch/" not in each.filename)
            self.waits[f"{place.filename}:{place.lineno}"] += 1
