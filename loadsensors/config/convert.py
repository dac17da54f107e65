"""From a document's entries to the dataclasses whose options they set."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from enum import Enum
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from loadsensors.config import document
from loadsensors.config.document import Entry
from loadsensors.options import KeysSuffice, OptionError, Parse, options_of
from loadsensors.text import excerpt, suggest, units

T = TypeVar("T")


def _path(text: str) -> Path:
    # execd, a hook and the service each run in a folder of their own.
    if not text.startswith("/") or "\0" in text:
        raise ValueError("expected a path that starts with /")
    return Path(text)


_SCALARS = {
    str: Parse(str, "text"),
    int: Parse(units.parse_integer, "whole number"),
    float: Parse(units.parse_number, "number"),
    bool: Parse(units.parse_truth, "true or false"),
    Path: Parse(_path, "path"),
}


def build(
    cls: type[T],
    entry: Entry,
    given: Mapping[str, object] | None = None,
    *,
    items: Mapping[str, Entry] | None = None,
    skip: Collection[str] = (),
) -> T:
    """An instance of `cls`, from `items` or else the entry's own. `given` has the other fields."""
    options = options_of(cls)
    shorthand = getattr(cls, "list_shorthand" if entry.is_list else "shorthand", None)
    brief = shorthand and (entry.is_text or entry.is_list) and not entry.is_empty
    items = items or ({str(shorthand): entry} if brief else entry.items())
    values = dict(given or {})
    for key, item in items.items():
        if key in skip:
            continue
        if key not in options:
            unknown = f'unknown option "{excerpt(key, 60)}"{suggest(key, [*options, *skip])}'
            raise dataclasses.replace(item, keys=entry.keys).error(unknown)
        if not item.is_empty:
            values[key] = convert(options[key].type, item)
    for name, option in options.items():
        if name not in values and option.required:
            raise entry.error(f'"{name}" is missing. {option.doc}')
        if name not in values and name in getattr(cls, "defaults", ()):
            default = document.from_values(option.default, cls.__name__, (name,))
            values[name] = convert(option.type, default)
    built = cls(**values)
    try:
        getattr(built, "check", NoneType)()
    except OptionError as error:
        raise items.get(error.option, entry).error(str(error)) from None
    return built


def convert(kind: Any, entry: Entry) -> Any:
    keys_suffice = any(isinstance(note, KeysSuffice) for note in get_args(kind))
    kind, parse = _unwrap(kind)
    if keys_suffice and (entry.is_list or entry.is_text):
        return {key.text(): convert(get_args(kind)[1], key.emptied()) for key in entry.elements()}
    if parse and entry.is_list and parse.from_list:
        return _parsed(parse.from_list, [part.text() for part in entry.elements()], entry)
    if parse:
        return _parsed(parse.function, entry.text(), entry)
    container, parts = get_origin(kind), get_args(kind)
    if container in (list, tuple):
        return container(convert(parts[0], element) for element in entry.elements())
    if container is dict:
        return {key: convert(parts[1], item) for key, item in entry.items().items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return build(kind, entry)
    raise entry.error(f"an option cannot have the type {kind}")


def label(kind: Any) -> str:
    """A type's name in the manual."""
    kind, parse = _unwrap(kind)
    return parse.label if parse else "list" if get_origin(kind) in (list, tuple) else "mapping"


def _unwrap(kind: Any) -> tuple[Any, Parse | None]:
    """The type without `Annotated` and `| None`, and its parser if it is a scalar."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        parsers = [note for note in parts[1:] if isinstance(note, Parse)]
        return (parts[0], parsers[-1]) if parsers else _unwrap(parts[0])
    if origin in (Union, UnionType):
        return _unwrap(next(part for part in parts if part is not NoneType))
    if origin is Literal:
        return kind, _choice({str(part): part for part in parts})
    if isinstance(kind, type) and origin is None and issubclass(kind, Enum):
        return kind, _choice(kind.__members__)
    return kind, _SCALARS.get(kind)


def _choice(choices: Mapping[str, object]) -> Parse:
    def choose(text: str) -> object:
        for name, choice in choices.items():
            if name.lower() == text.strip().lower():
                return choice
        raise ValueError(f"expected one of {', '.join(choices)}")

    return Parse(
        choose, ", ".join(choices) if len(choices) < 5 else ", ".join([*choices][:3]) + ", ..."
    )


def _parsed(function: Callable[[Any], Any], written: str | list[str], entry: Entry) -> Any:
    try:
        return function(written)
    except ValueError as error:
        shown = excerpt(written if isinstance(written, str) else " ".join(written), 60)
        joint = ", not" if str(error).startswith("expected") else ", in"
        raise entry.error(f'{error}{joint} "{shown}"') from None
