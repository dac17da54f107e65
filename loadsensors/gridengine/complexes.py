"""Grid Engine's table of complexes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from loadsensors.gridengine.objects import unexpected
from loadsensors.readings import Complex, ValueType

COLUMNS = ("name", "shortcut", "type", "relop", "requestable", "consumable", "default", "urgency")

COUNTED = {"slot": "YES", "job": "JOB", "host": "HOST"}

_SHIPPED = """
    arch=a calendar=c cpu=cpu display_win_gui=dwg hostname=h load_avg=la load_long=ll
    load_medium=lm load_short=ls m_core=core m_socket=socket m_thread=thread m_topology=topo
    m_topology_inuse=utopo mem_free=mf mem_total=mt mem_used=mu min_cpu_interval=mci
    np_load_avg=nla np_load_long=nll np_load_medium=nlm np_load_short=nls num_proc=p qname=q
    rerun=re seq_no=seq slots=s swap_free=sf swap_rate=sr swap_rsvd=srsv swap_total=st
    swap_used=su tmpdir=tmp virtual_free=vf virtual_total=vt virtual_used=vu
"""
_LIMITS = ("core", "cpu", "data", "fsize", "rss", "rt", "stack", "vmem")

#: The names and shortcuts that every cell starts with.
BUILT_IN = frozenset(
    _SHIPPED.replace("=", " ").split() + [f"{kind}_{limit}" for kind in "hs" for limit in _LIMITS]
)

Row = Mapping[str, str]


class Table(NamedTuple):
    columns: list[str]
    rows: dict[str, Row]


def parse_table(text: str) -> Table:
    """What `qconf -sc` prints. Forks add columns, so the header says which there are."""
    header, *lines = text.strip().splitlines() or [""]
    columns = header.removeprefix("#").split()
    cells = [line.split() for line in lines if line.strip() and not line.startswith("#")]
    if not cells or not set(COLUMNS) <= set(columns) or {*map(len, cells)} != {len(columns)}:
        raise unexpected("a table of complexes", text)
    return Table(columns, {row[0]: dict(zip(columns, row, strict=True)) for row in cells})


def row(complex: Complex) -> dict[str, str]:
    numeric_default = complex.type.numeric or complex.type is ValueType.BOOL
    cells = (
        complex.name,
        complex.name,
        complex.type.value,
        complex.relation or ("<=" if complex.type.numeric else "=="),
        complex.requestable,
        COUNTED[complex.per] if complex.consumable else "NO",
        "0:0:0" if complex.type is ValueType.TIME else "0" if numeric_default else "NONE",
        str(complex.urgency or 0),
    )
    return dict(zip(COLUMNS, cells, strict=True))


def format_table(rows: Iterable[Row], columns: Sequence[str] = COLUMNS) -> str:
    """What `qconf -Mc` reads."""
    lines = [["#" + columns[0], *columns[1:]], *([row[c] for c in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "".join(" ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines)
