import sys
from importlib import import_module

import pytest

from rs_plugins.registry import NAMES
from tests.commands import run_command


@pytest.mark.parametrize("scope", ["mmdet", "mmrotate"])
def test_every_name_resolves_under_both_scopes(scope):
    for registry, names in NAMES.items():
        for name, module in names.items():
            # MMRotate names one of its registries differently, and falls back on the root's.
            registries = import_module(f"{scope}.registry")
            found = getattr(
                registries, registry, getattr(import_module("mmengine.registry"), registry)
            ).get(name)
            assert found.__name__ == getattr(import_module(f"rs_plugins.{module}"), name).__name__


def test_the_import_and_the_help_load_nothing_heavy():
    code = (
        "import sys, rs_plugins.cli; rs_plugins.cli.build_parser(); "
        "print({'torch', 'mmdet', 'mmrotate', 'mmcv', 'numpy'} & set(sys.modules))"
    )
    assert run_command(sys.executable, "-c", code).stdout == "set()\n"


def test_the_api_imports_the_stack_only_inside_calls():
    code = (
        "import sys, rs_plugins.api; "
        "print({'torch', 'mmdet', 'mmrotate', 'mmcv', 'mmengine'} & set(sys.modules))"
    )
    assert run_command(sys.executable, "-c", code).stdout == "set()\n"


def test_the_ops_need_no_openmmlab():
    code = (
        "import sys; sys.modules['mmengine'] = None; import torch; from rs_plugins import ops;"
        "box = torch.ones(1, 5); print(round(ops.box_iou_rotated(box, box).item(), 5))"
    )
    assert run_command(sys.executable, "-c", code).stdout == "1.0\n"
