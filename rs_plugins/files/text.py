"""Reading text, JSON and XML files, with size limits and errors that name the place."""

import codecs
import contextlib
import json
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, fromstring

from rs_plugins.errors import InputError

MAX_TEXT_BYTES = 256 << 20
# One JSON file holds a whole dataset's labels.
MAX_JSON_BYTES = 2 << 30
MAX_XML_BYTES = 512 << 20
MAX_COORDINATE = 1e9

_SEPARATORS = str.maketrans(',;"', "   ")


class FormatError(ValueError):
    """A part of a file is malformed. The reader that catches this adds the file and position."""


def check_size(path: Path, limit: int = MAX_TEXT_BYTES) -> None:
    try:
        if path.stat().st_size > limit:
            raise InputError(f"{path}: such a file may hold {limit >> 20} MB at most. Split it.")
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from None


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    check_size(path, limit)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: this is not UTF-8 text. Save it as UTF-8."
        ) from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from None


def parse_json(text: str, path: Path, **options: Any) -> Any:
    try:
        return json.loads(text, **options)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}, column {error.colno}: this is not valid JSON. "
            "Export it again."
        ) from None
    except (RecursionError, ValueError):
        raise InputError(f"{path} nests too deeply, or holds an endless number.") from None


def empty_file(path: Path) -> InputError:
    return InputError(
        f"{path} is empty, as a failed export or copy leaves a file. Write it again, or remove it "
        "if its image shows no objects."
    )


def read_xml(path: Path) -> Element:
    from defusedxml import DefusedXmlException, ElementTree

    check_size(path, MAX_XML_BYTES)
    if not (content := path.read_bytes().removeprefix(codecs.BOM_UTF8).lstrip()):
        raise empty_file(path)
    try:
        # defusedxml is several times slower, and is needed only if there may be a DTD.
        may_have_dtd = b"<!" in content or b"\0" in content[:8]
        return ElementTree.fromstring(content) if may_have_dtd else fromstring(content)
    except DefusedXmlException:
        raise InputError(f"{path} declares XML entities, which are never expanded.") from None
    except ParseError as error:
        where = f"{path}, line {error.position[0]}"
        raise InputError(f"{where}: this is not valid XML. Export it again.") from None
    except (ValueError, LookupError):
        raise InputError(f"{path} declares an unknown encoding. Save it as UTF-8.") from None


def with_spaces(text: str) -> str:
    """Replace commas, semicolons and quotes with spaces, so that ``split`` finds the fields."""
    return text.translate(_SEPARATORS) if any(mark in text for mark in ',;"') else text


def fields_by_line(text: str, max_splits: int = -1) -> dict[int, list[str]]:
    """The fields of each line that is not blank, by line number."""
    lines = enumerate(text.split("\n"), start=1)
    return {line: fields for line, words in lines if (fields := words.split(None, max_splits))}


def number(text: Any) -> float | None:
    try:
        return float(text)
    except (ValueError, TypeError, OverflowError):
        return None


def coordinates(values: Any) -> list[float]:
    """Convert values to floats. The error names the first that is not a valid coordinate."""
    if not isinstance(values, list | tuple):
        raise FormatError(f"{excerpt(values)} is not a list of coordinates")
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        numbers = list(map(float, values))
        if sum(map(abs, numbers)) <= MAX_COORDINATE:
            return numbers
    for value in values:
        if (parsed := number(value)) is None or not abs(parsed) <= MAX_COORDINATE:
            raise FormatError(f"{excerpt(value)} is not a coordinate")
    return numbers


def excerpt(value: Any) -> str:
    """The start of a user's value, quoted for an error message."""
    return repr(value[:40]) if isinstance(value, str) else repr(value)[:40]
