"""The text in which qconf shows hosts, queues and configurations."""

import re
from collections.abc import Iterator, Mapping, Sequence

from loadsensors.errors import GridEngineError
from loadsensors.text import excerpt

Fields = dict[str, str]
#: A queue's `name=value` pairs: its default list under "", and a list for each host or group.
Lists = dict[str, Fields]

# The commas in an RSMAP such as `gpu=1(gpu0[device=/dev/nvidia0,gpu_memory=80G])` separate nothing.
_MAP_OR_SEPARATOR = re.compile(
    r"=\d+\((?:[^,()\[\]]|\[[^\[\]]*\])*\)|(?P<separator>,\s*(?=[\w.-]+=))"
)


def unexpected(what: str, text: str) -> GridEngineError:
    seen = f'"{excerpt(text, 120)}"' if text.strip() else "nothing"
    return GridEngineError(f"expected {what} from Grid Engine, and got {seen}")


def is_none(value: str | None) -> bool:
    return value is None or value.lower() in ("", "none")


def parse(text: str, first: str, wanted: Sequence[str]) -> dict[str, Fields]:
    """The objects that were asked for by name, each of which starts at the field `first`.

    A configuration starts at a line `#NAME:`, for which `first` is `#`.
    """
    found: list[Fields] = []
    for line in re.sub(r" ?\\\r?\n\s*", " ", text).splitlines():
        field, _, value = line.strip().partition(" ")
        if field == first or (first == "#" and re.fullmatch(r"#\S+:", field)):
            found.append({})
        if field and not field.startswith("#") and found:
            found[-1][field] = value.strip()
    if len(found) != len(wanted):
        raise unexpected(f"the settings of {excerpt(', '.join(wanted), 60)}", text)
    return dict(zip(wanted, found, strict=True))


def format(fields: Mapping[str, str]) -> str:
    return "".join(f"{name} {value}\n" for name, value in fields.items())


def parse_values(text: str) -> Fields:
    """A list such as `a=1,gpu=2(GPU0 GPU1)`. A comma that no `name=` follows is part of a value."""
    if is_none(text):
        return {}
    pairs = [item.partition("=") for item in _items(text)]
    if not all(equals for _, equals, _ in pairs):
        raise unexpected("name=value pairs", text)
    return {name.strip(): value.strip() for name, _, value in pairs}


def _items(text: str) -> Iterator[str]:
    start = 0
    for found in _MAP_OR_SEPARATOR.finditer(text):
        if found["separator"]:
            yield text[start : found.start()]
            start = found.end()
    yield text[start:]


def format_values(values: Mapping[str, str]) -> str:
    return ",".join(f"{name}={value}" for name, value in values.items()) or "NONE"


def parse_overrides(text: str) -> Fields:
    """A queue's `default,[host=value],[@group=value]`. The default has the key ""."""
    default, *overrides = re.split(r",\s*\[(?=@?[\w.-]+=)", text)
    pairs = (override.strip().removesuffix("]").partition("=") for override in overrides)
    return {"": default.strip()} | {where: value for where, _, value in pairs}


def format_overrides(values: Mapping[str, str]) -> str:
    return ",".join(f"[{where}={value}]" if where else value for where, value in values.items())


def parse_lists(text: str | None) -> Lists:
    """These are written back whole, so text that would not come out as it went in is an error."""
    lists = {}
    for where, own in parse_overrides(text or "NONE").items():
        lists[where] = parse_values(own)
        if lists[where] and len(lists[where]) != len(list(_items(own))):
            raise unexpected("a list that has each name once", own)
    return lists


def format_lists(lists: Lists) -> str:
    return format_overrides({where: format_values(own) for where, own in lists.items()})
