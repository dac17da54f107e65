"""RSMAPs: consumables whose capacity lists ids, as in `gpu=2(GPU0 GPU1)`. No I/O.

An entry of a map is an id, which may have a topology mask or characteristics after it:
`GPU0:SCCScc`, `gpu0[device=/dev/nvidia0,gpu_memory=80G]`. The entries are the site's. Those that
we take out of a host's map stand in a complex beside it, written in the same call, so that none
is ever lost.
"""

import re
from collections.abc import Collection, Mapping, Sequence

from loadsensors.readings import STRING, Complex
from loadsensors.text import excerpt

TYPE = "RSMAP"
NOTHING = "-"

_ENTRY = re.compile(r"[^\s,()\[\]]+(?:\[[^\[\]]*\](?::[A-Za-z]+)?)?")
_MAP = re.compile(rf"(\d+)\(\s*((?:{_ENTRY.pattern}(?:\s+|(?=\))))*)\)")
_RANGE = re.compile(r"(\d{1,6})-(\d{1,6})")
_DETAILS = re.compile(r"(?::[SsNn][SsNnCcTtXxYyEe]*)?(?:\[.*)?$")
#: Among the withheld entries, each of these is spelled as `~` and its code, such as `~2c`.
_SPECIAL = re.compile(r"""[][(){},;=+~*?!&|"'\\ \t]""")


def withheld_complex(name: str) -> Complex:
    return Complex(f"loadsensors_withheld_{name}", STRING, requestable="NO")


def parse(value: str) -> list[str]:
    """The entries. A bare number has none, and neither has a value that we cannot read."""
    return _entries(value) or []


def _entries(value: str) -> list[str] | None:
    if not (found := _MAP.fullmatch(value)):
        return None
    entries: list[str] = []
    for word in _ENTRY.findall(found[2]):
        if span := _RANGE.fullmatch(word):
            entries += map(str, range(int(span[1]), int(span[2]) + 1))
        elif _RANGE.fullmatch(id_of(word)):
            return None
        else:  # qconf may have wrapped its line after a comma.
            entries.append(re.sub(r",\s+", ",", word))
    return entries if len(entries) == int(found[1]) else None


def _is_list(value: str) -> bool:
    return bool(re.search(r"[(\[{\s]", value))


def why_unreadable(name: str, values: Mapping[str, str]) -> str | None:
    """Such a map must never be written. `values` are a host's complex_values."""
    if _is_list(value := values.get(name, "")) and _entries(value) is None:
        return f"cannot read the RSMAP {name}={excerpt(value, 120)}, so it is left as it is"
    return None


def format(entries: Sequence[str]) -> str:
    return f"{len(entries)}({' '.join(entries)})" if entries else "0"


def unfolded(value: str) -> str:
    """Any value, but a map without ranges, so that it compares with what we write."""
    return value if (entries := _entries(value)) is None else format(entries)


def id_of(entry: str) -> str:
    return _DETAILS.sub("", entry, count=1)


def meaning(entry: str, known: Collection[str]) -> str | None:
    """Which of our ids the site's stands for. `GPU1` and `gpu_1` may stand for `1`."""
    numbered = re.fullmatch(r"[A-Za-z_/.]*-?(\d+)", id := id_of(entry))
    readings = (entry, id, numbered and str(int(numbered[1])))
    return next((each for each in readings if each in known), None)


def is_map(name: str, values: Mapping[str, str]) -> bool:
    """`values` are a host's complex_values."""
    return withheld_complex(name).name in values or _is_list(values.get(name, ""))


def whole(name: str, values: Mapping[str, str]) -> list[str]:
    """The map as it would be without us."""
    offered = parse(values.get(name, ""))
    withheld = map(_unescaped, values.get(withheld_complex(name).name, NOTHING).split("+"))
    listed = {NOTHING, *map(id_of, offered)}
    return offered + [entry for entry in withheld if id_of(entry) not in listed]


def offering(name: str, usable: Sequence[str], values: Mapping[str, str]) -> dict[str, str]:
    """The complex_values that offer just the site's entries which stand for `usable` ids."""
    if why_unreadable(name, values):
        return {}
    entries = whole(name, values) or list(filter(str.isdigit, usable))
    places = {entry: usable.index(own) for entry in entries if (own := meaning(entry, usable))}
    offered = parse(values.get(name, ""))
    if sorted(offered) != sorted(places):
        offered = sorted(places, key=places.__getitem__)
    withheld = map(_escaped, sorted(set(entries) - places.keys()))
    return {name: format(offered), withheld_complex(name).name: "+".join(withheld) or NOTHING}


def _escaped(entry: str) -> str:
    return _SPECIAL.sub(lambda found: f"~{ord(found[0]):02x}", entry)


def _unescaped(text: str) -> str:
    return re.sub(r"~([0-7][0-9a-f])", lambda found: chr(int(found[1], 16)), text)
