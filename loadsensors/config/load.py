"""From a file to a checked Config."""

import os
from dataclasses import replace
from pathlib import Path

from loadsensors.cells import jobs
from loadsensors.config import document, source
from loadsensors.config.convert import build
from loadsensors.config.document import Entry
from loadsensors.config.model import Config
from loadsensors.config.names import Names
from loadsensors.errors import ConfigError, describe
from loadsensors.gridengine import wire
from loadsensors.probes import kinds
from loadsensors.probes.base import Probe, Site
from loadsensors.readings import counted_complexes
from loadsensors.sampler import report
from loadsensors.units import KIB


def load(path: Path | None = None) -> Config:
    path = path or source.locate()
    return from_content(source.content_of(path), path) if path else built_in()


def from_content(content: bytes, path: Path) -> Config:
    return _config(document.parse(content, str(path)), path.absolute())


def built_in() -> Config:
    probes = {
        "gpu": {"kind": "gpu"},
        "facts": {"kind": "facts"},
        "scratch": {"kind": "disk", "path": os.environ.get("TMPDIR") or "/tmp"},
    }
    return _config(document.from_values({"probes": probes}, "the built-in config", ()), None)


def lone_probe(kind: str | type[Probe], name: str, options: dict[str, object], site: Site) -> Probe:
    """A probe that stands in no config."""
    entry = document.from_values(options, "", (name,))
    cls = _probe_class(document.from_values(kind, "", ())) if isinstance(kind, str) else kind
    return _probe(cls, name, entry, site, Names())


def _probe(cls: type[Probe], name: str, entry: Entry, site: Site, names: Names) -> Probe:
    try:
        probe = build(cls, entry, skip={"kind"}, name=name, site=site)
        declared = [complex.name for complex in probe.complexes()]
    except ConfigError:
        raise
    except Exception as error:
        raise entry.error(f"the probe's own code failed: {describe(error)}") from error
    if probe.reading_lifetime <= probe.interval:
        raise entry.items()["max_age"].error("must be longer than the interval")
    if probe.hosts == ():
        raise entry.items()["hosts"].error("names no host; leave it out to run everywhere")
    if probe.push and not report.zeros(probe):
        raise entry.items()["push"].error('only a consumable can be pushed: add "consumable: true"')
    names.claim(declared, entry)
    return probe


def _probe_class(kind: Entry) -> type[Probe]:
    try:
        return kinds.load(kind.text().strip())
    except ValueError as error:
        raise kind.error(str(error)) from None


def _config(root: Entry, path: Path | None) -> Config:
    sections = root.items()
    anchors = {key for key in sections if key.startswith("x-")}
    config = build(Config, root, skip={"probes", *anchors}, path=path)
    names = Names()
    for name, entry in (sections["probes"].items() if "probes" in sections else {}).items():
        if not (kind := entry.items().get("kind")):
            raise entry.error('"kind" is missing: see `loadsensors kinds`')
        config.probes[name] = _probe(_probe_class(kind), name, entry, config.site, names)
    config.cell_server.fill_in(config.run_dir)
    for name, pool in config.cell_server.pools.items():
        entry = sections["cell_server"].items()["pools"].items()[name]
        if pool.hosts:
            options = {
                "url": config.cell_server.url,
                "hosts": entry.items()["hosts"].node,
                "munge_socket": config.cell_server.munge_socket,
            }
            own = replace(entry, node=document.from_values(options, "", ()).node, line=None)
            config.probes[name] = _probe(kinds.load("cells"), name, own, config.site, Names())
        own_complexes = [
            *counted_complexes(name),
            *(jobs.complexes(name, pool) if pool.hosts else ()),
        ]
        names.claim([complex.name for complex in own_complexes], entry)
    for name, entry in (sections["tags"].items() if "tags" in sections else {}).items():
        names.claim([name], entry)
    zeros = [zero for probe in config.probes.values() for zero in report.zeros(probe)]
    if len(wire.report(zeros)) > report.MOST_PROBE_BYTES:
        limit = wire.MOST_REPORT_BYTES // KIB
        raise sections["probes"].error(f"the consumables alone overfill a report of {limit} KiB")
    return config
