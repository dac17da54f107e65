"""Giving a job its items: under the host's lock, and all or nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from loadsensors.claims import choosing, fence
from loadsensors.claims.contract import Job
from loadsensors.claims.fence import Fence
from loadsensors.claims.inventory import Inventory
from loadsensors.claims.items import Item
from loadsensors.claims.records import Records
from loadsensors.gridengine.spool import ActiveJob
from loadsensors.gridengine.wire import granted_variable
from loadsensors.runtime.device_nodes import Span


@dataclass
class Given:
    variables: dict[str, str]
    #: It has yet to be put up.
    fence: Fence | None
    items: list[Item] = field(default_factory=list)


def claim(inventories: Sequence[Inventory], job: Job, lost: Sequence[Span] = ()) -> Given:
    """`lost` are the nodes of fenced probes that a fault in the config hides."""
    if earlier := _earlier(inventories, job):
        return earlier
    if not (asked := [each for each in inventories if any(map(job.amount, each.consumables))]):
        # Another RSMAP may be the site's own way to give out the same things.
        names = [name for each in inventories for name in each.consumables]
        is_foreign = names and job.details().has_map_other_than(names, job.spool)
        blanks = dict.fromkeys(map(granted_variable, names), "")
        variables = blanks if is_foreign else _variables(inventories, job, {}, [])
        return Given(variables, fence_for(inventories, job.spool, [], lost))
    for inventory in asked:
        inventory.warm_up()  # Before the lock, or jobs that start together would take turns at it.
    records, booked, items = Records(asked[0].site.host_dir), dict[str, list[Item]](), list[Item]()
    with records.locked(job.spool):
        if earlier := _earlier(inventories, job):
            return earlier
        present: list[str] = []
        for inventory in asked:
            taken = {
                key for item in items for key in item.keys
            }  # Two probes may list the same thing.
            verdicts = [each for each in inventory.survey() if taken.isdisjoint(each.item.keys)]
            present += [verdict.item.key or "" for verdict in verdicts]
            booked |= (own := choosing.choose(inventory, verdicts, job))
            items += [v.item for v in verdicts if any(v.item in each for each in own.values())]
        variables = _variables(inventories, job, booked, items)
        given = Given(variables, fence_for(inventories, job.spool, items, lost), items)
        records.add(job.spool, booked, variables, given.fence, present)
    return given


def fence_for(
    inventories: Sequence[Inventory], job: ActiveJob, items: list[Item], lost: Sequence[Span]
) -> Fence | None:
    fenced = (each for each in inventories if each.fence and (each.own(items) or each.is_present()))
    return fence.plan(job, [*lost, *(span for each in fenced for span in each.denied(items))])


def _earlier(inventories: Sequence[Inventory], job: Job) -> Given | None:
    """A parallel job's tasks share what the prolog, or the first of them, has got on the host."""
    if not inventories or not job.spool.is_parallel_task:
        return None
    record = Records(inventories[0].site.host_dir).given_to(job.spool)
    return Given(record.variables, record.fence) if record else None


def _variables(
    inventories: Sequence[Inventory], job: Job, booked: dict[str, list[Item]], items: list[Item]
) -> dict[str, str]:
    variables: dict[str, str] = {}
    for inventory in inventories:
        for name, value in inventory.variables(inventory.own(items)).items():
            variables[name] = ",".join(filter(None, dict.fromkeys([variables.get(name), value])))
        for name in inventory.consumables:
            ids = [i.id for i in items if i.consumable == name or i in booked.get(name, ())]
            site_ids = name in booked and job.details().share(name, job.spool).ids
            variables[granted_variable(name)] = " ".join(site_ids or ids)
    return variables
