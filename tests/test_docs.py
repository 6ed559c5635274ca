"""The docs' snippets run, their links lead somewhere, and the model index is complete."""

import inspect
import re
import shlex
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import yaml
from mmengine.registry import TRANSFORMS, DefaultScope

from rs_plugins import api, cli
from rs_plugins.engine.networks import fitted_config
from rs_plugins.imagery.scene import read_image
from rs_plugins.training.settings import read_config
from tests import stock
from tests.commands import run_command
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
    config = stock.narrowed(read_config(tmp_path / "config.py"))
    config.model = fitted_config(config.model, 3)
    assert config.custom_imports.imports == ["rs_plugins"]
    with DefaultScope.overwrite_default_scope(config.default_scope):
        (losses,) = stock.train_steps(stock.build(config), 1, size=96)
    assert 0 < losses["loss"] < 1000


@pytest.mark.parametrize("text", IMPORTS)
def test_the_imports_make_our_names_usable(text, tmp_path):
    # In a process of its own, since nothing may be imported yet and `accelerate` cannot be undone.
    (tmp_path / "config.py").write_text(text)
    code = """if True:
        import sys
        from mmengine import Config, MODELS
        assert "ReducedFocalLoss" not in MODELS
        Config.fromfile(sys.argv[1])
        loss = MODELS.build(dict(type="ReducedFocalLoss"))
        from mmcv.ops import RoIAlignRotated
        print(type(loss).__module__, getattr(RoIAlignRotated, "accelerated", False))
    """
    finished = run_command(sys.executable, "-c", code, tmp_path / "config.py")
    expected = f"rs_plugins.models.rfl.loss {'accelerate' in text}"
    assert finished.stdout.splitlines()[-1:] == [expected], finished.stderr[-2000:]


@pytest.mark.parametrize("text", STEPS)
def test_the_undersampling_steps_drop_what_the_page_says(text):
    counts = {"Small Car": 8000, "Bus": 400, "Tower": 1600}
    labels = np.repeat(np.arange(3), list(counts.values()))
    sample = dict(gt_bboxes_labels=labels, class_counts=counts)
    by_name, by_share = (
        np.bincount(labels, TRANSFORMS.build(eval(line))(sample)["gt_ignore_flags"])
        / np.bincount(labels)
        for line in text.splitlines()
    )
    assert by_name == pytest.approx([0.7, 0, 0], abs=0.03)
    assert by_share == pytest.approx(
        [1 - (0.05 / 0.8) ** 0.5, 0, 1 - (0.05 / 0.16) ** 0.5], abs=0.03
    )


@pytest.mark.parametrize("text", PROGRAMS)
def test_a_program_runs(text, trained, tiny_data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    if "api.train" in text:
        (tmp_path / "my_data").symlink_to(tiny_data)
        (tmp_path / "configs").symlink_to(ROOT / "configs")
        monkeypatch.setattr(api, "train", partial(api.train, steps=120, options=stock.FROM_SCRATCH))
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


def test_every_argument_of_the_api_is_documented():
    public = [getattr(api, name) for name in api.__all__]
    methods = [
        member
        for each in public
        if inspect.isclass(each)
        for name, member in vars(each).items()
        if inspect.isfunction(member) and not name.startswith("_")
    ]
    for each in [*filter(inspect.isfunction, public), *methods, api.Options, api.SomeImagesFailed]:
        names = set(inspect.signature(each).parameters) - {"self"}
        described = set(re.findall(r"^ +\**(\w+): ", each.__doc__ or "", re.M))
        assert each.__doc__ and names <= described, (each, names - described)
