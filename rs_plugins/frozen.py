"""Read-only forms of lists and dictionaries, for the fields of frozen records."""

from collections.abc import Mapping
from typing import Any, NoReturn


class FrozenDict(dict[Any, Any]):
    """Unlike ``MappingProxyType``, it can be pickled and written as JSON."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("This record is frozen. Make a changed copy with dataclasses.replace.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


def _frozen(value: Any) -> Any:
    if isinstance(value, Mapping):
        return FrozenDict({key: _frozen(each) for key, each in value.items()})
    return tuple(map(_frozen, value)) if type(value) in (list, tuple) else value


def freeze(record: object, *names: str) -> None:
    """Make these fields of a frozen dataclass read-only. Call it from ``__post_init__``."""
    for name in names:
        object.__setattr__(record, name, _frozen(getattr(record, name)))
