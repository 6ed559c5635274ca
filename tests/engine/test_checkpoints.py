import pickle
import tarfile
import zipfile

import pytest
import torch
from mmengine.logging import MessageHub
from mmengine.runner import CheckpointLoader

from rs_plugins.engine.checkpoints import loading_only_tensors, read_checkpoint
from rs_plugins.errors import InputError
from tests.traps import Touch


def test_a_checkpoint_of_mmengines_opens(tmp_path):
    history, weights = MessageHub("history"), torch.nn.BatchNorm1d(2).state_dict()
    history.update_scalar("train/loss", 0.5)
    content = dict(state_dict=weights, meta=dict(lr=0.1), message_hub=history.state_dict())
    torch.save(content, tmp_path / "a.pth")
    found = read_checkpoint(tmp_path / "a.pth")
    torch.testing.assert_close(found["state_dict"], weights)
    assert found["meta"] == dict(lr=0.1)


@pytest.mark.parametrize("layout", ["zip", "plain", "tar"])
def test_none_of_torchs_layouts_runs_code(tmp_path, layout):
    path, trap = tmp_path / "a.pth", dict(state_dict=Touch(tmp_path / "marker"))
    if layout == "tar":
        (tmp_path / "storages").write_bytes(pickle.dumps(trap))
        with tarfile.open(path, "w") as archive:
            archive.add(tmp_path / "storages", "storages")
    else:
        torch.save(trap, path, _use_new_zipfile_serialization=layout == "zip")
    with pytest.raises(InputError, match="more than tensors"):
        read_checkpoint(path)
    with loading_only_tensors(), pytest.raises(InputError, match="more than tensors"):
        CheckpointLoader.load_checkpoint(str(path))
    assert not (tmp_path / "marker").exists()


def test_torchscript_is_not_opened(tmp_path, monkeypatch):
    torch.save({}, tmp_path / "a.pth")
    # This member is how torch knows such an archive.
    with zipfile.ZipFile(tmp_path / "a.pth", "a") as archive:
        archive.writestr("a/constants.pkl", b"")
    opened = []
    monkeypatch.setattr(torch.jit, "load", lambda *args, **_: opened.append(args), raising=False)
    with pytest.raises(InputError, match="more than tensors"):
        read_checkpoint(tmp_path / "a.pth")
    assert not opened
