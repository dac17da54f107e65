"""The model, memory and compute capability that a host reports. No I/O.

The scheduler has one value of each for a host, and cannot count the GPUs that have it. So a host
with mixed GPUs describes those that are free, or jobs would be sent to wait for a busy one.
"""

from collections.abc import Callable, Iterable, Sequence

from loadsensors.claims.items import State, Verdict
from loadsensors.claims.turned_away import Note
from loadsensors.gpus import fitness
from loadsensors.gpus.devices import Device
from loadsensors.readings import Value


def of_least(devices: Sequence[Device]) -> dict[str, Value]:
    """What holds for whichever GPU a job finds."""
    return _describe([device for device in devices if not device.profile], min)


def on_offer(
    devices: Sequence[Device],
    verdicts: Sequence[Verdict],
    notes: Sequence[Note],
    is_modest: bool,
) -> dict[str, Value]:
    """The prolog gives a job the GPUs that it asks for, so this is the best that can be had.

    With `is_modest` it is the least, so that a job that can never fit here goes elsewhere.
    """
    gpus = [device for device in devices if not device.profile]
    if len({(gpu.model, gpu.memory, gpu.capability) for gpu in gpus}) < 2:
        return _describe(gpus, max)
    if is_modest:
        return _without_model(of_least(gpus))
    items = {each.item.key: each.item for each in verdicts if each.state is State.FREE}
    choosy = [note for note in notes if note.is_choosy and not note.can_never_fit]
    short = [note for note in choosy if len(items.keys() & note.suitable) < note.amount]
    hidden = {key for note in short for key in note.suitable}
    uuids = {item.parent or key for key, item in items.items() if key not in hidden}
    if free := [gpu for gpu in gpus if gpu.uuid in uuids]:
        return _describe(free, max)
    # On a full host the bookkeeping keeps jobs away, and they can reserve what they ask for.
    return _without_model(of_least(gpus)) if choosy else _describe(gpus, max)


def _without_model(facts: dict[str, Value]) -> dict[str, Value]:
    return {fact: value for fact, value in facts.items() if "+" not in str(value)}


def _describe(gpus: Sequence[Device], best: Callable[[Iterable[float]], float]) -> dict[str, Value]:
    facts: dict[str, Value] = {}
    if models := fitness.models_of(gpus):
        facts["model"] = models
    if sizes := [gpu.memory for gpu in gpus if gpu.memory and not gpu.split]:
        facts["mem"] = best(sizes)
    if capabilities := [fitness.capability_of(gpu) for gpu in gpus if gpu.capability]:
        facts["cc"] = best(capabilities)
    return facts
