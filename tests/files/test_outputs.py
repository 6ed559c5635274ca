import pytest

from rs_plugins.files.outputs import staged
from tests.layouts import write_files


def test_a_failed_write_leaves_what_was_there(tmp_path):
    write_files(tmp_path, {"a.txt": "old"})
    with pytest.raises(KeyboardInterrupt), staged(tmp_path) as scratch:
        write_files(scratch, {"a.txt": "new", "b.txt": "new"})
        raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.txt": "old"}
