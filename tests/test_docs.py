"""The docs' snippets run, their links lead somewhere, and the model index is complete."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from mmengine.config import Config
from mmengine.registry import TRANSFORMS, DefaultScope

from rs_plugins import cli
from rs_plugins.engine.networks import fitted_config
from rs_plugins.imagery.scene import read_image
from rs_plugins.training.options import read_config
from rs_plugins.training.timm_swap import with_timm_backbone
from tests import stock
from tests.layouts import write_geotiff

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("docs/**/*.md")),
    *sorted(ROOT.glob("configs/*/README.md")),
]


def blocks(language):
    return [
        pytest.param(text, id=f"{page.parent.name}/{page.stem} {number}")
        for page in PAGES
        for number, text in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
        )
    ]


def of_kind(pattern):
    return [each for each in blocks("python") if re.match(pattern, each.values[0])]


CONFIGS, PROGRAMS = of_kind("_base_ ="), of_kind("from rs_plugins")
IMPORTS, STEPS = of_kind("custom_imports"), of_kind(r"dict\(")


def test_no_snippet_is_left_out():
    assert sum(map(len, (CONFIGS, PROGRAMS, IMPORTS, STEPS))) == len(blocks("python"))


@pytest.mark.parametrize("text", CONFIGS)
def test_a_config_takes_a_step(text, tmp_path):
    (tmp_path / "config.py").write_text(text)
    config = read_config(tmp_path / "config.py")
    config.model.backbone.init_cfg = None
    config = with_timm_backbone(config) if "timm_backbone" in config else stock.narrowed(config)
    config.model = fitted_config(config.model, 3)
    assert config.custom_imports.imports == ["rs_plugins"]
    with DefaultScope.overwrite_default_scope(config.default_scope):
        (losses,) = stock.train_steps(stock.build(config), 1, size=96)
    assert 0 < losses["loss"] < 1000


@pytest.mark.parametrize("text", IMPORTS)
def test_the_imports_exist(text, tmp_path):
    # `accelerate` cannot be undone, so test_accelerate.py imports it in a process of its own.
    (tmp_path / "config.py").write_text(text)
    names = Config.fromfile(tmp_path / "config.py", import_custom_modules=False).custom_imports
    assert names.imports in (["rs_plugins"], ["rs_plugins", "rs_plugins.accelerate"])


@pytest.mark.parametrize("text", STEPS)
def test_a_pipeline_step_builds(text):
    assert all(callable(TRANSFORMS.build(eval(line))) for line in text.splitlines())


@pytest.mark.parametrize("text", PROGRAMS)
def test_a_program_runs(text, trained, tiny_data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    if "api.train" in text:
        (tmp_path / "my_data").symlink_to(tiny_data)
        (tmp_path / "configs/ape").mkdir(parents=True)
        (tmp_path / "configs/ape/ape_quick.py").write_text(
            f"_base_ = 'rs_plugins::ape/ape_demo.py'\nload_from = {str(trained.model)!r}\n"
            "train_cfg = dict(max_iters=2)\n"
            "param_scheduler = [dict(type='ConstantLR', factor=0.01)]"
        )
    else:
        shutil.copytree(trained.folder, tmp_path / "out/run")
    for name in ("scene.tif", "scenes/a.tif", "sheets/a.tif"):
        write_geotiff(tmp_path / name, read_image(tiny_data / "val/images/val000.png"))
    exec(text, {})
    assert re.search(r"\['(plane|ship|truck)'.*\]$", capsys.readouterr().out)


@pytest.mark.parametrize("text", blocks("sh"))
def test_the_commands_parse_and_their_files_exist(text):
    for line in text.replace("\\\n", "").splitlines():
        words = shlex.split(line.replace("mim train rs_plugins", "rs-plugins train"), comments=True)
        assert all(
            (ROOT / word).exists() for word in words if word.startswith(("configs/", "scripts/"))
        )
        # A synopsis has optional parts and dots.
        if words[:1] == ["rs-plugins"] and not re.search(r"\[|\.\.\.", line):
            assert cli.build_parser().parse_args(words[1:]).command == words[1]


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)


def test_the_model_index_lists_every_config():
    metafiles = yaml.safe_load((ROOT / "model-index.yml").read_text())["Import"]
    models = [
        each for name in metafiles for each in yaml.safe_load((ROOT / name).read_text())["Models"]
    ]
    assert {ROOT / each["Config"] for each in models} == set(ROOT.glob("configs/[a-z]*/*.py"))
