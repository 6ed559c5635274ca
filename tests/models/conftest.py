import pytest
from mmengine.registry import DefaultScope


@pytest.fixture(autouse=True)
def mmrotate_scope():
    with DefaultScope.overwrite_default_scope("mmrotate"):
        yield
