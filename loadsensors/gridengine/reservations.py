"""Advance reservations, as `qrsub` makes them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from loadsensors.gridengine import client, xml
from loadsensors.gridengine.objects import unexpected


@dataclass(frozen=True)
class Reservation:
    number: int
    owner: str
    start: float
    end: float
    requests: dict[str, str]
    #: Its hosts, each with its number of slots.
    slots: tuple[tuple[str, int], ...] = ()


def current(known: Mapping[int, Reservation]) -> dict[int, Reservation]:
    """One never changes, so only those that are not `known` are read in full."""
    listed = xml.parse(client.call("qrstat", "-u", "*", "-xml", timeout=20), "qrstat")
    numbers = [int(each.text or 0) for each in listed.iter("id")]
    found = {number: known[number] for number in numbers if number in known}
    if new := [str(number) for number in numbers if number not in known]:
        found |= parse(client.call("qrstat", "-ar", ",".join(new), "-xml", timeout=20))
    return found


def parse(text: str) -> dict[int, Reservation]:
    found = {}
    try:
        for each in xml.parse(text, "qrstat").iter("ar_summary"):
            number, owner = int(each.findtext("id", "")), each.findtext("owner", "")
            start, end = (xml.moment(each.findtext(f"{edge}_time")) for edge in ("start", "end"))
            requests = {own.get("name", ""): own.get("type", "") for own in each.iter("resource")}
            found[number] = Reservation(number, owner, start, end, requests, tuple(_slots(each)))
    except ValueError as error:
        raise unexpected(f"advance reservations ({error})", text) from None
    return found


def _slots(reservation: Element) -> Iterator[tuple[str, int]]:
    """Son of Grid Engine prints attributes, and Open Cluster Scheduler 9.1 elements."""
    for queue in (*reservation.iter("granted_slots"), *reservation.iter("exec_queue")):
        fields = queue.attrib | {each.tag: each.text or "" for each in queue}
        yield fields.get("queue_instance", "").partition("@")[2], int(fields.get("slots", 1))
