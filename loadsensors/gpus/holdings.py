"""What each job has of each GPU, and makes of it. No I/O."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

from msgspec.structs import replace

from loadsensors.claims.items import Holder, Verdict
from loadsensors.gpus import fitness, sharing
from loadsensors.gpus.devices import Device
from loadsensors.gpus.items import device_of, is_share
from loadsensors.text.units import format_size
from loadsensors.usage.store import Use
from loadsensors.usage.tally import Holding


def model_of(device: Device) -> str:
    return device.profile or fitness.model_of(device)


def of(
    verdicts: Iterable[Verdict],
    holders: Mapping[str, Holder],
    shares: int,
    bare_use: Callable[[Holder], Use],
) -> Iterator[Holding]:
    for item in (each.item for each in verdicts if not is_share(each.item)):
        device, whole = device_of(item), holders.get(item.key or "")
        fractions = {whole: 1.0} if whole else _fractions(sharing.sharers(item, holders), shares)
        for holder, fraction in fractions.items():
            if holder.survivors:
                continue
            is_alone = len(fractions) == 1
            percent = device.utilisation if is_alone else _own_utilisation(device, holder)
            yield Holding(
                bare_use(holder),
                item.key or "",
                fraction,
                model_of(device),
                used=None if percent is None else min(percent / 100, fraction),
                memory=device.used if is_alone else _own_memory(device, holder),
                is_idle=device.utilisation == 0,
                is_shared=not whole,
            )


def over_share(device: Device, sharers: Iterable[Holder], shares: int) -> dict[str, str]:
    """The jobs that take more than their share of the memory, each with words for that."""
    found = {}
    for holder, fraction in _fractions(sharers, shares).items():
        share, taken = fraction * (device.memory or 0), _own_memory(device, holder) or 0
        if share and taken > share:
            whose, its = f"job {holder.job} ({holder.owner})", format_size(share)
            found[holder.job] = f"{whose} takes more than its share of {its}"
    return found


def _fractions(sharers: Iterable[Holder], shares: int) -> dict[Holder, float]:
    counts = Counter(replace(holder, given_as=None) for holder in sharers)
    return {holder: count / (shares or count) for holder, count in counts.items()}


def _own_memory(device: Device, holder: Holder) -> int | None:
    sizes = [each.memory for each in device.processes if holder.has(each)]
    is_known = _knows_processes(device) and None not in sizes
    return sum(filter(None, sizes)) if is_known else None


def _own_utilisation(device: Device, holder: Holder) -> float | None:
    if device.by_process is None or not _knows_processes(device):
        return None
    return sum(device.by_process.get(each.pid, 0) for each in device.processes if holder.has(each))


def _knows_processes(device: Device) -> bool:
    return all(each.name for each in device.processes) and not device.doubt
