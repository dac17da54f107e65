"""A cluster's configuration as single settings, each of which can be read, saved and put back."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from loadsensors.errors import GridEngineError
from loadsensors.gridengine import capacities, client, complexes, install, objects
from loadsensors.gridengine.cluster import Cluster
from loadsensors.runtime import files
from loadsensors.text import decode, excerpt

Store = Literal[
    "complex", "exechost", "conf", "queue", "adminhost", "submithost", "file", "scheduler"
]
MEMBER = "yes"


class Setting(NamedTuple):
    store: Store
    #: The complex, host, queue or scheduler parameter, or a file in the common folder.
    target: str
    #: An entry of an exec host's complex_values, a field of a configuration or queue, or our line
    #: in a file of the site's.
    name: str = ""


#: None is a setting that is absent.
Values = Mapping[Setting, str | None]


def read(cluster: Cluster, setting: Setting) -> str | None:
    store, target, name = setting
    if store == "complex":
        row = cluster.complexes.rows.get(target)
        return " ".join(list(row.values())[1:]) if row else None
    if store == "exechost":
        return cluster.hosts[target].complex_values.get(name) if target in cluster.hosts else None
    if store in ("conf", "queue"):
        found = cluster.configurations if store == "conf" else cluster.queues
        return found.get(target, {}).get(name)
    if store == "scheduler":
        return cluster.scheduler.get(target)
    if store == "file":
        path = install.required_common_dir() / target
        if not path.exists():
            return None
        text = decode(path.read_bytes())
        return (name if name in text.splitlines() else None) if name else text.strip()
    hosts = cluster.admin_hosts if store == "adminhost" else cluster.submit_hosts
    return MEMBER if target in hosts else None


def exists(cluster: Cluster, setting: Setting) -> bool:
    """Whether the object that holds the setting is still there."""
    if setting.store == "exechost":
        return setting.target in cluster.hosts
    if setting.store == "conf":
        return setting.target in cluster.configurations
    return setting.store != "queue" or setting.target in cluster.queues


def write(cluster: Cluster, values: Values) -> None:
    """One qconf call for each store. It is read back, since qconf may exit 0 after a refusal."""
    for setting, value in values.items():
        if setting.store == "file":
            _write_file(install.required_common_dir() / setting.target, setting.name, value)
    for store, (arguments, part) in _WRITERS.items():
        own = {setting: value for setting, value in values.items() if setting.store == store}
        if not own:
            continue
        cluster.forget(part)  # Whole objects are replaced, so start from the latest.
        with tempfile.TemporaryDirectory() as folder:
            done = client.run("qconf", *arguments(cluster, own, Path(folder)))
        cluster.forget(part)
        for setting, value in own.items():
            if not same(read(cluster, setting), value) and (done.status or done.stderr):
                said = excerpt(done.stderr or done.stdout, 400)
                raise GridEngineError(f"qconf did not change {' '.join(setting).strip()}: {said}")


def _write_file(path: Path, line: str, value: str | None) -> None:
    if line:
        _set_line(path, line, bool(value))
    elif value is None:
        files.remove_as_owner(path)
    else:
        with files.as_owner_of(path.parent):
            files.write_whole(path, f"{value}\n".encode())


def _set_line(path: Path, line: str, is_wanted: bool) -> None:
    """In place, so that the file keeps its owner, its mode and any link to it."""
    if not path.exists():
        with files.as_owner_of(path.parent):
            files.write_whole(path, b"")
    own = line.encode()
    lines = [each for each in path.read_bytes().splitlines() if each != own] + [own] * is_wanted
    with files.as_owner_of(path), path.open("r+b") as file:
        file.truncate(file.write(b"".join(each + b"\n" for each in lines)))
    if not lines and not path.is_symlink():
        files.remove_as_owner(path)


def same(one: str | None, other: str | None) -> bool:
    """qconf sorts a queue's lists, and spells NONE in either case."""
    return one == other or (one is not None and other is not None and _parts(one) == _parts(other))


def _parts(value: str) -> dict[str, list[str]]:
    overrides = objects.parse_overrides(value).items()
    return {at: [] if objects.is_none(text) else sorted(text.split(",")) for at, text in overrides}


def _file(folder: Path, name: str, text: str) -> str:
    (folder / name).write_text(text)
    return str(folder / name)


def _complexes(cluster: Cluster, values: Values, folder: Path) -> list[str]:
    columns, rows = cluster.complexes.columns, dict(cluster.complexes.rows)
    for (_, name, _), value in values.items():
        if value is None:
            rows.pop(name, None)
        else:
            rows[name] = dict(zip(columns, [name, *value.split()], strict=False))
    return ["-Mc", _file(folder, "complexes", complexes.format_table(rows.values(), columns))]


def _exec_hosts(cluster: Cluster, values: Values, folder: Path) -> list[str]:
    kept = {(host, name): value for (_, host, name), value in values.items() if value is not None}
    gone = {(host, name): "0" for (_, host, name), value in values.items() if value is None}
    return capacities.assignments("-mattr", kept) + capacities.assignments("-dattr", gone)


def _edited(found: Mapping[str, objects.Fields], values: Values, folder: Path) -> list[str]:
    """A file for each object. qconf takes a configuration's host from its file's name."""
    edited = {setting.target: dict(found[setting.target]) for setting in values}
    for (_, target, name), value in values.items():
        if value is None:
            edited[target].pop(name, None)
        else:
            edited[target][name] = value
    return [_file(folder, name, objects.format(fields)) for name, fields in edited.items()]


def _configurations(cluster: Cluster, values: Values, folder: Path) -> list[str]:
    # Global goes last, and always: only then does a running execd notice a host's own.
    found = cluster.configurations
    paths = _edited(found, values, folder)
    last = str(folder / "global")
    if last not in paths:
        _file(folder, "global", objects.format(found["global"]))
    return ["-Mconf", ",".join([*(path for path in paths if path != last), last])]


def _queues(cluster: Cluster, values: Values, folder: Path) -> list[str]:
    return [word for path in _edited(cluster.queues, values, folder) for word in ("-Mq", path)]


def _scheduler(cluster: Cluster, values: Values, folder: Path) -> list[str]:
    changed = {setting.target: value for setting, value in values.items() if value is not None}
    return ["-Msconf", _file(folder, "scheduler", objects.format(cluster.scheduler | changed))]


def _host_list(add: str, delete: str) -> Callable[[Cluster, Values, Path], list[str]]:
    def arguments(cluster: Cluster, values: Values, folder: Path) -> list[str]:
        added = [setting.target for setting, value in values.items() if value]
        deleted = [setting.target for setting, value in values.items() if not value]
        lists = ((add, added), (delete, deleted))
        return [word for option, hosts in lists if hosts for word in (option, ",".join(hosts))]

    return arguments


_WRITERS: dict[Store, tuple[Callable[[Cluster, Values, Path], list[str]], str]] = {
    # Exec hosts first: a complex can be dropped only once no host has it.
    "exechost": (_exec_hosts, "hosts"),
    "complex": (_complexes, "complexes"),
    "conf": (_configurations, "configurations"),
    "queue": (_queues, "queues"),
    "scheduler": (_scheduler, "scheduler"),
    "adminhost": (_host_list("-ah", "-dh"), "admin_hosts"),
    "submithost": (_host_list("-as", "-ds"), "submit_hosts"),
}
