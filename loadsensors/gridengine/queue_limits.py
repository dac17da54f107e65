"""How long the queues let a job run."""

from math import inf

from loadsensors.gridengine import client, objects
from loadsensors.gridengine.cluster import Cluster
from loadsensors.text.units import parse_seconds


def by_tag(tags: list[str]) -> dict[str, dict[str, float]]:
    """For each tag, the `h_rt` of the queues on its hosts. Of several, a queue's longest counts."""
    longest = {
        name: max(map(_seconds, objects.parse_overrides(queue.get("h_rt", "")).values()))
        for name, queue in Cluster().queues.items()
    }
    if all(limit == inf for limit in longest.values()):
        return {}
    found = {}
    for tag in tags:
        names = {instance.partition("@")[0] for instance in client.queues_with("-l", tag)}
        found[tag] = {name: longest.get(name, inf) for name in names}
    return found


def _seconds(text: str) -> float:
    try:
        return parse_seconds(text) or inf
    except ValueError:
        return inf
