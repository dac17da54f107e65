"""Which of an inventory's items meet a job's requests."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import TYPE_CHECKING

from loadsensors.claims.contract import Job
from loadsensors.claims.items import Item, State, Verdict
from loadsensors.claims.turned_away import VERSION, Note, Shortage
from loadsensors.errors import Busy, Error
from loadsensors.gridengine import resource_maps
from loadsensors.gridengine.requests import Share

if TYPE_CHECKING:
    from loadsensors.claims.inventory import Inventory


def choose(inventory: Inventory, verdicts: list[Verdict], job: Job) -> dict[str, list[Item]]:
    """By consumable. An item meets all the requests that it can, as the scheduler assumes."""
    asked = filter(job.amount, reversed(inventory.consumables))  # The narrowest first.
    shares = {name: job.details().share(name, job.spool) for name in asked}
    booked, chosen = dict[str, list[Item]](), list[Item]()
    for name, share in sorted(shares.items(), key=lambda each: not each[1].ids):
        split = {item.parent for item in chosen}
        own = [v for v in verdicts if v.item.counts_for(name) and v.item.key not in split]
        reused = [] if share.ids else [i for i in chosen if i.counts_for(name)][: share.amount]
        candidates = _suitable(inventory, name, _granted(inventory, name, share, own), job, share)
        free = [v.item for v in candidates if v.state is State.FREE and v.item not in reused]
        if len(free) < (lacking := share.amount - len(reused)):
            # The probe's count already tells the scheduler of outside use.
            is_counted = sum(each.state is not State.ASSIGNED for each in own) >= lacking
            note = _note(job, share, candidates, own)
            raise _shortage(
                inventory,
                name,
                share,
                candidates,
                note if note.is_choosy or not is_counted else None,
            )
        picked = free if share.ids else _pick(inventory, free, lacking, job) if lacking else []
        booked[name] = reused + picked
        chosen += picked
    inventory.approve(chosen, job)
    return booked | {name: chosen for name in inventory.totals if chosen and job.amount(name)}


def _pick(inventory: Inventory, free: list[Item], count: int, job: Job) -> list[Item]:
    """From the items that meet the most soft requests, if there are enough."""
    dislikes = [inventory.dislikes(item, job) for item in free]
    for most in sorted(set(dislikes))[:-1]:
        if len(liked := [i for i, n in zip(free, dislikes, strict=True) if n <= most]) >= count:
            with suppress(Busy):
                return inventory.pick(liked, count)
    return inventory.pick(free, count)


def _granted(inventory: Inventory, name: str, share: Share, own: list[Verdict]) -> list[Verdict]:
    """For an RSMAP, only the items whose ids the scheduler has granted."""
    if not share.ids:
        return own
    known = {id: each for each in own for id in (each.item.id, each.item.key or "")}
    if strays := [id for id in share.ids if not resource_maps.meaning(id, known)]:
        raise Error(f"the RSMAP {name} has {strays[0]}, which names no {inventory.noun} here")
    granted = (known[resource_maps.meaning(id, known) or ""] for id in share.ids)
    if len(distinct := {each.item.key: each for each in granted}) < share.amount:
        raise Error(f"the RSMAP {name} lists one {inventory.noun} twice")
    return list(distinct.values())


def _suitable(
    inventory: Inventory, name: str, own: list[Verdict], job: Job, share: Share
) -> list[Verdict]:
    objections = [(each, inventory.objection(each.item, job)) for each in own]
    suitable = [each for each, objection in objections if not objection]
    if len(suitable) < min(share.amount, len(own)):  # No wait on this host would help.
        inventory.note_misfit()
        inventory.turned_away.add(_note(job, share, suitable, own))
        why = (f"{inventory.noun} {each.item.id} {said}" for each, said in objections if said)
        raise Error("; ".join([f"{name}={share.amount} is needed, and {len(suitable)} fit", *why]))
    return suitable


def _shortage(
    inventory: Inventory, name: str, share: Share, own: list[Verdict], note: Note | None
) -> Error:
    taken = [f"{inventory.noun} {v.item.id} {v}" for v in own if v.state is not State.FREE]
    why = "; ".join([f"{name}={share.amount} is needed, with {len(own) - len(taken)} free", *taken])
    if share.ids and not inventory.push:  # The job would be granted the same ones again.
        return Error(f"{why}. With `push: true`, the RSMAP would offer others")
    return Shortage(why, note)


def _note(job: Job, share: Share, suitable: list[Verdict], own: list[Verdict]) -> Note:
    keys = tuple(each.item.key or "" for each in suitable)
    is_choosy = len(suitable) < len(own) and not share.ids
    return Note(VERSION, job.spool.number, share.amount, keys, is_choosy, time.time())
