"""The load-sensor protocol, and the one spelling of each type that execd reads correctly.

execd checks nothing. It takes `010` for 8, lets jobs run on a value that it cannot parse,
and copies each field into a 1,000-byte buffer.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from loadsensors.readings import Value, ValueType
from loadsensors.text import excerpt, units

GLOBAL = "global"
KEYWORDS = frozenset([GLOBAL, "none", "all", "template"])
MOST_VALUE_BYTES = 999
#: Half a pipe's capacity. A report that does not fit the pipe freezes execd.
MOST_REPORT_BYTES = 32 * units.KIB

_COMPLEX_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,199}")
_HOST_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,254}")


class LoadValue(NamedTuple):
    host: str
    name: str
    text: str

    def line(self) -> bytes:
        return f"{self.host}:{self.name}:{self.text}\n".encode()


def report(values: Iterable[LoadValue]) -> bytes:
    return b"begin\n%send\n" % b"".join(value.line() for value in values)


def is_host_name(name: str) -> bool:
    return bool(_HOST_NAME.fullmatch(name))


def check_name(name: str) -> str:
    if not _COMPLEX_NAME.fullmatch(name) or name.lower() in KEYWORDS:
        raise ValueError(
            f'"{excerpt(name, 60)}" cannot name a complex: start with a letter, '
            'and use up to 200 letters, digits, "_", "." and "-"'
        )
    return name


def spell(value: Value, kind: ValueType, *, consumable: bool = False) -> str:
    """The text that execd reads as `value`. Raises ValueError if there is none."""
    if type(value) is int and kind in (ValueType.INT, ValueType.MEMORY) and 0 <= value < 2**53:
        return str(value)
    if not isinstance(value, Value):
        raise ValueError("expected one value")
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if kind is ValueType.BOOL:
        return "true" if units.parse_truth(text) else "false"
    if not kind.numeric:
        return _spell_text(text, kind)
    number = parse_amount(text, kind)
    if consumable:
        number = max(number, 0)  # qconf refuses a negative capacity.
    if kind is not ValueType.DOUBLE:
        return str(number)
    # No exponent, and no "-0.0".
    return re.sub(r"0{1,8}$", "", f"{round(number, 9) + 0.0:.9f}")


def parse_amount(text: str, kind: ValueType) -> float:
    if kind is ValueType.INT:
        return units.parse_integer(text)
    if kind is ValueType.MEMORY:
        return units.parse_size(text)
    if kind is ValueType.TIME:
        return round(units.parse_seconds(text))
    return units.parse_number(text)


def _spell_text(text: str, kind: ValueType) -> str:
    text = text.strip()
    if not text:
        raise ValueError("the value is empty")
    if len(text.encode(errors="replace")) > MOST_VALUE_BYTES:
        raise ValueError(f"the value is over {MOST_VALUE_BYTES} bytes")
    if not text.replace("\t", " ").replace("\xa0", " ").isprintable():
        raise ValueError("the value has a line break or a control character")
    if kind is ValueType.HOST and not is_host_name(text):
        raise ValueError("expected a host name")
    # A comma ends a value in `qconf -se` and in `qsub -l`.
    return text.replace(",", ";").replace("\t", " ")


def spell_reason(reason: str) -> str:
    """Any message as a STRING value, cut to fit."""
    cut = excerpt(reason, MOST_VALUE_BYTES).encode()[:MOST_VALUE_BYTES].decode(errors="ignore")
    return _spell_text(cut or "unknown", ValueType.STRING)


def parse_line(line: str) -> LoadValue:
    """One `host:name:value` line of another sensor's report."""
    fields = [field.strip() for field in line.split(":", 2)]
    if len(fields) != 3:
        raise ValueError("expected host:name:value")
    if not is_host_name(fields[0]):
        raise ValueError("expected a host name before the first colon")
    return LoadValue(fields[0], check_name(fields[1]), fields[2])


@lru_cache(256)  # A GPU probe asks this of each model, four times a second.
def requestable(name: str) -> str:
    """A product's name as `qsub -l` can ask for it: no spaces, commas or brackets."""
    return "_".join(re.findall(r"[A-Za-z0-9.-]+", re.sub(r"\((R|TM)\)", "", name, flags=re.I)))


def granted_variable(complex_name: str) -> str:
    """Where a job finds what it was given."""
    return "SGE_HGR_" + variable_suffix(complex_name)


def variable_suffix(complex_name: str) -> str:
    """Shells drop a variable with a dot in its name."""
    return re.sub(r"[.-]", "_", complex_name)
