"""Conditions on a cell's attributes, such as `board=a`, `side=left|right` and `rev>=2`.

A request carries them by attribute: `{"board": "a", "side": "left|right", "rev": ">=2&<4"}`.
"""

import operator
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from urllib.parse import unquote

from loadsensors.errors import Refused
from loadsensors.text import excerpt
from loadsensors.text.units import parse_number, parse_size

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_COMPARISON = re.compile(r"([<>]=?)\s*([^&=].*)")


def split(text: str, separator: str = ",", equals: str = "=") -> list[str]:
    """A separator counts only where a condition follows it, so a value may have a comma."""
    return re.split(rf"[{separator}](?=[^{separator}<>{equals}]+[<>{equals}])", text)


def parse(conditions: Iterable[str], equals: str = "=") -> dict[str, str]:
    """Each character of `equals` may stand between an attribute and its value."""
    where: dict[str, str] = {}
    for text in conditions:
        if not (found := re.fullmatch(rf"([^<>{equals}]+)(?:[{equals}]|(?=[<>]))(.*)", text)):
            raise Refused(f'expected a condition such as board=a or rev>=2, not "{excerpt(text)}"')
        key, value = found[1].strip(), found[2].strip()
        if key in where and not _comparisons(value := f"{where[key]}&{value}"):
            raise Refused(
                f"{excerpt(key)} stands twice; for either value, write {excerpt(key)}=A|B"
            )
        where[key] = value
    return where


def spell(where: Mapping[str, str]) -> list[str]:
    """The reverse of `parse`."""
    return [
        f"{key}{sign}{value}"
        for key, wanted in where.items()
        for sign, value in _comparisons(wanted) or [("=", wanted)]
    ]


def matching(key: str, wanted: str, values: Collection[str]) -> list[str]:
    """Those of an attribute's values that will do. Raises Refused for what none has."""
    if wanted in values:  # A value may itself look like a comparison or like alternatives.
        return [wanted]
    if comparisons := _comparisons(wanted):
        found = [each for each in values if all(_holds(each, *own) for own in comparisons)]
    else:
        # qsub cannot pass on a comma or a space, so a value may have escapes as in a URL.
        found = [each if each in values else unquote(each.strip()) for each in wanted.split("|")]
        if strays := [each for each in found if each not in values]:
            found, wanted = [], strays[0]
    if not found:
        asked = excerpt(" and ".join(spell({key: wanted})), 80)
        raise Refused(f"no cell has {asked}; there are: {excerpt(', '.join(values))}")
    return found


def _comparisons(wanted: str) -> list[tuple[str, str]]:
    parts = [_COMPARISON.fullmatch(part) for part in wanted.split("&")]
    return [(part[1], part[2]) for part in parts if part] if all(parts) else []


def _holds(value: str, sign: str, bound: str) -> bool:
    compare, bound = _COMPARISONS[sign], unquote(bound)
    for quantity in (parse_number, parse_size):
        with suppress(ValueError):
            return bool(compare(quantity(value), quantity(bound)))
    # Else `rev>=2` would take a cell whose rev is "unknown".
    is_alike = value[:1].isdigit() == bound[:1].isdigit()
    return is_alike and compare(_as_version(value), _as_version(bound))


def _as_version(text: str) -> str:
    """Text that sorts with v1.10 after v1.9."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), text)
