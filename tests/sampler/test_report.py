from loadsensors.gridengine import wire
from loadsensors.gridengine.wire import LoadValue
from loadsensors.sampler.report import compose
from loadsensors.sampler.state import ProbeState


def state(name, lines=0, **fields):
    values = [LoadValue("n", f"{name}{number}", "x" * 90) for number in range(lines)]
    zeros = [LoadValue("n", f"{name}0", "0")]
    return ProbeState(
        **{"critical": False, **fields}, name=name, kind="k", lifetime=1, zeros=zeros, values=values
    )


def test_the_largest_probe_fails_when_the_report_would_be_too_large():
    values = compose("n", [state("big", 250), state("small", 100)])
    by_name = {value.name: value.text for value in values}
    assert len(wire.report(values)) < 32 * 1024
    assert by_name["big0"] == "0" and "big1" not in by_name and "small99" in by_name
    assert by_name["loadsensors_reason"] == "big: its values would take the report over 32 KiB"


def test_health_counts_failures_and_puts_the_critical_first():
    states = [state("a", error="é" * 2000), state("b", error="down", critical=True), state("c")]
    failing, alarm, reason = (value.text for value in compose("n", states)[-3:])
    assert (failing, alarm) == ("2", "1")
    assert reason.startswith("b: down | a: é") and len(reason.encode()) <= 999


def test_zeros_for_other_hosts_never_overfill_the_report():
    states = [state(name) for name in "abc"]
    for each in states:
        each.zeros += [LoadValue(f"{'h' * 50}{number}", each.name, "0") for number in range(500)]
    values = compose("n", states)
    assert len(wire.report(values)) < 32 * 1024 and LoadValue("n", "a0", "0") in values
