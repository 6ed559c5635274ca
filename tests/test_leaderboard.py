import shutil
import zipfile

import pytest

from rs_plugins.formats.labels.dota import CLASSES
from scripts import dota_leaderboard


def miniature_dota(root, scenes):
    """As published: zipped parts, two versions of the labels, and horizontal ones beside them."""

    def pack(name, files):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(root / name, "w") as archive:
            for member, content in files.items():
                archive.writestr(member, content)

    images = {f"images/{path.name}": path.read_bytes() for path in scenes.glob("images/*")}
    labels = {
        path.name: path.read_text().replace("truck", "small-vehicle")
        for path in scenes.glob("labelTxt/*")
    }
    for split in ("train", "val", "test"):
        pack(f"{split}/images/part1.zip", images)
    for split in ("train", "val"):
        pack(f"{split}/labelTxt-v1.5/DOTA-v1.5_{split}.zip", labels)
        for other in ("labelTxt-v1.0/labelTxt", f"labelTxt-v1.5/DOTA-v1.5_{split}_hbb"):
            pack(f"{split}/{other}.zip", dict.fromkeys(labels, "not these"))
    return root


def test_from_the_download_to_the_zip(trained, tiny_data, tmp_path, monkeypatch):
    download, out = miniature_dota(tmp_path / "DOTA", tiny_data / "val"), tmp_path / "out"
    # Starting from trained weights, a few steps are enough.
    options = [
        f"load_from={trained.model}",
        "train_cfg.max_iters=2",
        "param_scheduler=None",
        "optim_wrapper.optimizer.lr=1e-5",
    ]
    command = [download, trained.config, "--out", out, "--protocol", "dota-v1.5", "--trainval"]
    command = list(
        map(str, [*command, "--seeds", 0, 1, "--scales", 1, 1.1, "--cfg-options", *options])
    )
    dota_leaderboard.main(command)
    table = (out / "results.md").read_text()
    ensemble = next(line for line in table.splitlines() if line.startswith("| ensemble | 1 |"))
    assert float(ensemble.split("|")[3]) > 80
    with zipfile.ZipFile(out / "Task1.zip") as archive:
        assert archive.namelist() == [f"Task1_{name}.txt" for name in CLASSES["dota-v1.5"]]

    shutil.rmtree(next(out.glob("models/*seed1/scales*/val")))
    monkeypatch.setattr("rs_plugins.api.train", lambda *_, **__: pytest.fail("it trained again"))
    dota_leaderboard.main(command)
    assert (out / "results.md").read_text() == table
