"""From the probes' states to the lines of a report."""

from collections.abc import Iterable, Sequence

from loadsensors.gridengine import wire
from loadsensors.gridengine.wire import LoadValue
from loadsensors.probes.base import Probe
from loadsensors.readings import STRING, Complex
from loadsensors.sampler.state import ProbeState
from loadsensors.units import KIB

FAILING, ALARM, REASON = "loadsensors_failing", "loadsensors_alarm", "loadsensors_reason"

# With >=, `load_thresholds loadsensors_alarm=1` closes a queue when the value reaches 1.
HEALTH_COMPLEXES = (
    Complex(FAILING, relation=">="),
    Complex(ALARM, relation=">="),
    Complex(REASON, STRING, requestable="NO"),
)

#: The rest of a report is kept for the health values.
MOST_PROBE_BYTES = wire.MOST_REPORT_BYTES - 4 * KIB
TOO_LARGE = f"its values would take the report over {wire.MOST_REPORT_BYTES // KIB} KiB"


def reporting_host(probe: Probe) -> str:
    return wire.GLOBAL if probe.scope == "global" else probe.site.host


def zeros(probe: Probe) -> list[LoadValue]:
    """A consumable that is left out falls back to bookkeeping, and blocked jobs start."""
    host = reporting_host(probe)
    return [LoadValue(host, each.name, "0") for each in probe.complexes() if each.consumable]


def compose(host: str, states: Iterable[ProbeState], faults: Sequence[str] = ()) -> list[LoadValue]:
    """`faults` are the agent's own troubles, which count as failing."""
    present = {state.name: state for state in states if not state.elsewhere}
    values = {name: _with_zeros(state) for name, state in present.items()}
    errors = {name: state.error for name, state in present.items() if state.error}

    sizes = {name: _size(values[name]) - _size(present[name].zeros) for name in values}
    excess = sum(map(_size, values.values())) - MOST_PROBE_BYTES
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if excess > 0:
            values[name], errors[name] = present[name].zeros, TOO_LARGE
            excess -= sizes[name]

    alarms = sum(present[name].critical for name in errors)
    critical_first = sorted(errors, key=lambda name: not present[name].critical)
    reasons = [*faults, *(f"{name}: {errors[name]}" for name in critical_first)]
    lines = [value for own in values.values() for value in own]
    return lines + health(host, len(reasons), alarms, reasons)


def health(host: str, failing: int, alarms: int, reasons: Sequence[str]) -> list[LoadValue]:
    values = [LoadValue(host, FAILING, str(failing)), LoadValue(host, ALARM, str(alarms))]
    if reasons:
        share = max(wire.MOST_VALUE_BYTES // len(reasons) - 3, 40)
        reason = " | ".join(reason[:share] for reason in reasons)
        values.append(LoadValue(host, REASON, wire.spell_reason(reason)))
    return values


def _with_zeros(state: ProbeState) -> list[LoadValue]:
    reported = {(value.host, value.name) for value in state.values}
    return state.values + [zero for zero in state.zeros if (zero.host, zero.name) not in reported]


def _size(values: Iterable[LoadValue]) -> int:
    return sum(len(value.line()) for value in values)
