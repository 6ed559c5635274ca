import re
from pathlib import Path

import pytest

from rs_plugins import native

OPS = Path(__file__).parents[1] / "ops"


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_declared_signatures_are_those_of_the_source(device):
    source = "".join(path.read_text() for path in (OPS / device).glob("*.c*"))
    found = dict(re.findall(rf"RS_KERNEL rs_{device}_(\w+)\(([^)]*)\)", source))
    assert found.keys() == native.SIGNATURES.keys() - (
        {"soft_cascade"} if device == "cuda" else set()
    )
    for name, arguments in found.items():
        kinds = re.sub(r"/\*.*?\*/", "", arguments).split(",")
        codes = "".join("p" if "*" in each else each.split()[0][0] for each in kinds)
        assert codes == "pi" + native.SIGNATURES[name].replace("s", "p"), name
