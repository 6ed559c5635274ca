from tests.models.conftest import mmrotate_scope  # noqa: F401
