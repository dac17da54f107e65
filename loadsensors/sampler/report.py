"""From the probes' states to the lines of a report."""

from collections.abc import Iterable, Sequence

from loadsensors.gridengine import packed, wire
from loadsensors.gridengine.wire import LoadValue
from loadsensors.probes.base import Probe
from loadsensors.readings import BOOL, STRING, Complex
from loadsensors.sampler.state import ProbeState, Push
from loadsensors.text.units import KIB

FAILING, ALARM, REASON = "loadsensors_failing", "loadsensors_alarm", "loadsensors_reason"

# With >=, `load_thresholds loadsensors_alarm=1` closes a queue when the value reaches 1.
HEALTH_COMPLEXES = (
    Complex(FAILING, relation=">="),
    Complex(ALARM, relation=">="),
    Complex(REASON, STRING, requestable="NO"),
)

PUSH, PUSH_OK = "loadsensors_push", "ok"
PUSH_COMPLEX = Complex(PUSH, STRING, requestable="NO")
PROLOG = "loadsensors_prolog"
PROLOG_COMPLEX = Complex(PROLOG, STRING, requestable="NO")
#: On a host that fences: whether the service is there, to do so for the tasks of parallel jobs.
FENCE = "loadsensors_fences_tasks"
FENCE_COMPLEX = Complex(FENCE, BOOL, requestable="NO")
#: On a host that fences: execd's unit if it lacks a `Delegate=yes` that it needs, or DELEGATED.
#: It has no complex, since doctor reads it with qconf.
DELEGATE, DELEGATED = "loadsensors_needs_delegate", "-"
#: The total of a pushed value that has none. Left out, its last value could stay in qmaster.
NO_LIMIT = 10**15

#: The rest of a report is kept for the health values.
MOST_PROBE_BYTES = wire.MOST_REPORT_BYTES - 4 * KIB
UNCHECKED = "not checked yet"
TOO_LARGE = f"its values would take the report over {wire.MOST_REPORT_BYTES // KIB} KiB"


def pusher_complex(probe: str) -> Complex:
    """Holds the stamp of the host that pushes a global probe."""
    return Complex(f"loadsensors_pusher_{probe}", STRING, requestable="NO")


def reporting_host(probe: Probe) -> str:
    return wire.GLOBAL if probe.scope == "global" else probe.site.host


def zeros(probe: Probe) -> list[LoadValue]:
    """A consumable that is left out falls back to bookkeeping, and blocked jobs start."""
    host = reporting_host(probe)
    return [LoadValue(host, each.name, "0") for each in probe.complexes() if each.consumable]


def pushed_counts(probe: Probe) -> list[str]:
    """NAME_free and NAME_total of a global probe that pushes."""
    own = {each.name: each for each in probe.complexes() if probe.push and probe.scope == "global"}
    names = (f"{c.name}_{end}" for c in own.values() if c.consumable for end in ("free", "total"))
    return [name for name in names if name in own and not own[name].consumable]


def compose(
    host: str,
    states: Iterable[ProbeState],
    faults: Sequence[str] = (),
    push: Push | None = None,
    alarm: bool = False,
) -> list[LoadValue]:
    """`faults` are the agent's own troubles, which count as failing, and `alarm` its own."""
    named = {state.name: state for state in states}
    present = {name: state for name, state in named.items() if not state.elsewhere}
    values = {name: _as_pushed(state, push or Push()) for name, state in present.items()}
    # Else a sick host would open for as long as its first sample takes.
    errors = {name: UNCHECKED for name, s in present.items() if s.critical and not s.answered}
    errors |= {name: state.error for name, state in named.items() if state.error}

    # The largest probes fall back to their zeros, and at worst to this host's alone.
    for hosts in (None, (host, wire.GLOBAL)):
        excess = sum(map(_size, values.values())) - MOST_PROBE_BYTES
        for name in sorted(values, key=lambda name: -_size(values[name])) if excess > 0 else ():
            least = [zero for zero in present[name].zeros if not hosts or zero.host in hosts]
            if excess > 0 and (saved := _size(values[name]) - _size(least)) > 0:
                values[name], errors[name], excess = least, TOO_LARGE, excess - saved

    alarms = alarm + sum(named[name].critical for name in errors)
    critical_first = sorted(errors, key=lambda name: not named[name].critical)
    reasons = [*faults, *(f"{name}: {errors[name]}" for name in critical_first)]
    lines = [value for own in values.values() for value in own]
    if push and any(state.pushed for state in present.values()):
        lines.append(LoadValue(host, PUSH, wire.spell_reason((push.problem or PUSH_OK)[:300])))
    return lines + health(host, len(reasons), alarms, reasons)


def health(host: str, failing: int, alarms: int, reasons: Sequence[str]) -> list[LoadValue]:
    values = [LoadValue(host, FAILING, str(failing)), LoadValue(host, ALARM, str(alarms))]
    if reasons:
        share = max(wire.MOST_VALUE_BYTES // len(reasons) - 3, 40)
        reason = " | ".join(reason[:share] for reason in reasons)
        values.append(LoadValue(host, REASON, wire.spell_reason(reason)))
    return values


def _as_pushed(state: ProbeState, push: Push) -> list[LoadValue]:
    """While a capacity is in force, an old load value must not hold back a job that could run."""
    if state.name in push.standby:
        return []
    totals = {(o.host, o.name): o.total for o in state.offers if o.name in push.in_force}
    return [
        value._replace(text=totals.get((value.host, value.name), value.text))
        for value in with_zeros(state)
    ]


def readable(values: Iterable[LoadValue]) -> list[LoadValue]:
    return [value for value in values if not value.name.startswith(packed.PREFIX)]


def with_zeros(state: ProbeState) -> list[LoadValue]:
    reported = {(value.host, value.name) for value in state.values}
    return state.values + [zero for zero in state.zeros if (zero.host, zero.name) not in reported]


def _size(values: Iterable[LoadValue]) -> int:
    return sum(len(value.line()) for value in values)
