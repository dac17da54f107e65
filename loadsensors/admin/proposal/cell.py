"""What can be learned of the cell from this host."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from loadsensors.admin.step import Scene
from loadsensors.admin.steps.complexes import Complexes
from loadsensors.errors import Error, describe
from loadsensors.gridengine import client, install, xml
from loadsensors.gridengine.complexes import COUNTED
from loadsensors.gridengine.layout import Layout

#: A qmaster that is down should not keep a newcomer waiting.
PATIENCE = 20.0


@dataclass
class Resource:
    """A complex, and where it has a value."""

    name: str
    is_consumable: bool
    #: Of a consumable, by exec host. Without qconf, what is left of it, or any load value.
    values: dict[str, str] = field(default_factory=dict)
    #: These three are empty without qconf.
    type: str = ""
    per: str = ""
    default: str = ""
    #: An earlier setup has defined it.
    is_ours: bool = False


@dataclass
class Cell:
    """Without a cell, it has nothing."""

    resources: dict[str, Resource] = field(default_factory=dict)
    queues: list[str] = field(default_factory=list)
    exec_hosts: list[str] = field(default_factory=list)
    #: None where qconf does not answer.
    scene: Scene | None = None
    layout: Layout | None = None
    #: There is a cell, even if it does not answer.
    exists: bool = False
    #: What could not be learned.
    gap: str = ""


def look() -> Cell:
    if not _has_qmaster():
        return Cell(
            gap="No cell was found, so this is about this host alone. If there is a cell, "
            "source its settings.sh and run init again."
        )
    try:
        client.call("qconf", "-sconf", timeout=PATIENCE)
        scene = Scene()
        return from_qconf(scene, Layout(scene.cluster))
    except (Error, OSError) as error:
        refusal = describe(error)
    again = "Run init again on an admin host."
    try:
        cell = from_qstat(client.call("qstat", "-F", "-q", "*", "-xml", timeout=PATIENCE))
    except Error as error:
        gap = f"The cell does not answer ({error}), so this is about this host alone. {again}"
        return Cell(exists=True, gap=gap)
    cell.gap = (
        f"Only qstat answers here ({refusal}). So the cell's prologs, sensors and parallel "
        f"environments were not seen, nor how its consumables count. {again}"
    )
    return cell


def from_qstat(text: str) -> Cell:
    """What `qstat -F -xml` prints. It does not say whether a load value is a consumable's."""
    cell, hosts, queues = Cell(exists=True), set[str](), set[str]()
    for instance in xml.parse(text, "job_info").iter("Queue-List"):
        queue, _, host = instance.findtext("name", "").partition("@")
        queues.add(queue)
        hosts.add(host)
        for value in instance.iter("resource"):
            name, dominance = value.get("name", ""), value.get("type", "")
            resource = cell.resources.setdefault(name, Resource(name, is_consumable=False))
            resource.is_consumable |= dominance.endswith("c")
            if dominance in ("hc", "qc", "hl", "hL"):
                resource.values[host] = value.text or ""
    cell.queues, cell.exec_hosts = sorted(queues), sorted(hosts)
    return cell


def _has_qmaster() -> bool:
    """Debian's packages bring a cell's folder, in which this file is empty."""
    common = install.common_dir()
    try:
        return bool(common and (common / "act_qmaster").read_bytes().strip())
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)


def from_qconf(scene: Scene, layout: Layout) -> Cell:
    cluster = scene.cluster
    resources = {each.name: each for each in _resources(scene, layout)}
    return Cell(resources, list(cluster.queues), cluster.exec_hosts, scene, layout, exists=True)


def _resources(scene: Scene, layout: Layout) -> Iterator[Resource]:
    pers, step = {column: per for per, column in COUNTED.items()}, Complexes(scene)
    for name, row in scene.cluster.complexes.rows.items():
        per, is_ours = pers.get(row["consumable"], ""), not step.sites_own(name)
        is_consumable = row["consumable"] != "NO"
        values = layout.values_of(name) if is_consumable else {}
        yield Resource(name, is_consumable, values, row["type"], per, row["default"], is_ours)
