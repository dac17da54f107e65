"""From a file to a checked Config."""

import os
import zlib
from dataclasses import replace
from pathlib import Path

from loadsensors.cells import jobs
from loadsensors.cells.pools import Pool
from loadsensors.config import document, probes, sections, source
from loadsensors.config.cell_server import CellServer
from loadsensors.config.convert import build, convert
from loadsensors.config.document import Entry
from loadsensors.config.model import Config
from loadsensors.config.names import Names
from loadsensors.config.sections import Faults
from loadsensors.errors import ConfigError
from loadsensors.gridengine import wire
from loadsensors.options import options_of
from loadsensors.probes.base import Probe
from loadsensors.readings import counted_complexes
from loadsensors.runtime.site import Site
from loadsensors.sampler import report
from loadsensors.text import suggest
from loadsensors.text.units import KIB

MOST_FAULTS_SHOWN = 10


def load(path: Path | None = None) -> Config:
    """For what needs the whole config."""
    config = load_sound(path)
    if config.faults:
        raise ConfigError(
            "\n".join(list(dict.fromkeys(config.faults.values()))[:MOST_FAULTS_SHOWN])
        )
    return config


def load_sound(path: Path | None = None, *, with_pools: bool = True) -> Config:
    """The parts that have no fault. `faults` has the others, and the pools that were not read.

    A large pool takes a second, which no job should wait for that wants none of it.
    """
    path = path or source.locate()
    return from_content(source.content_of(path), path, with_pools) if path else built_in()


def broken(path: Path, why: str, run_dir: Path = source.RUN_DIR) -> Config:
    """Stands in for a config of which no part can be used."""
    return Config(path=path, run_dir=run_dir, faults=Faults({(): why}))


def from_content(content: bytes, path: Path, with_pools: bool = True) -> Config:
    config = _config(*sections.read(content, str(path)), path.absolute(), with_pools)
    config.checksum = zlib.crc32(content)
    return config


def built_in() -> Config:
    usual = {
        "gpu": {"kind": "gpu"},
        "facts": {"kind": "facts"},
        "scratch": {"kind": "disk", "path": os.environ.get("TMPDIR") or "/tmp"},
    }
    root = document.from_values({"probes": usual}, "the built-in config", ())
    return _config(root.items(), Faults(), None)


def lone_probe(kind: str | type[Probe], name: str, options: dict[str, object], site: Site) -> Probe:
    """A probe that stands in no config."""
    entry = document.from_values(options, "", (name,))
    cls = probes.class_of(document.from_values(kind, "", ())) if isinstance(kind, str) else kind
    return _probe(cls, name, entry, site, Names())


def _probe(cls: type[Probe], name: str, entry: Entry, site: Site, names: Names) -> Probe:
    probe = probes.read(cls, name, entry, site)
    names.claim([complex.name for complex in probe.complexes()], entry)
    return probe


def _config(
    entries: dict[str, Entry], faults: Faults, path: Path | None, with_pools: bool = True
) -> Config:
    config, names, options = Config(path=path, faults=faults), Names(), options_of(Config)
    for key, entry in entries.items():
        if key not in ("probes", "cell_server") and not entry.is_empty:
            with faults.confining(key):
                setattr(config, key, convert(options[key].type, entry))
    for key in sections.ESSENTIAL:
        faults.require(key)

    if "probes" in entries:
        with faults.confining("probes"):
            _add_probes(config, entries["probes"], names)
    config.cell_server.fill_in(config.run_dir)
    if "cell_server" in entries:
        with faults.confining("cell_server"):
            _add_cell_server(config, entries["cell_server"], names, with_pools)
    with faults.confining("tags"):
        for name in config.tags:
            names.claim([name], entries["tags"].items()[name])
    return config


def _add_probes(config: Config, section: Entry, names: Names) -> None:
    found: dict[str, Probe] = {}
    above = None
    for name, entry in section.items().items():
        with config.faults.confining("probes", name):
            if not (kind := entry.items().get("kind")):
                raise entry.error('"kind" is missing: see `loadsensors kinds`')
            found[name] = _probe(probes.class_of(kind), name, entry, config.site, names)
            if "per" in entry.items():
                config.says_per.add(name)
        if name in found:
            above = name
        elif above in found and name in (*options_of(type(found[above])), *probes.ADDED):
            # It has slipped out of that probe, which would else run without it.
            config.faults["probes", above] = config.faults["probes", name]
            del found[above]

    zeros = [zero for probe in found.values() for zero in report.zeros(probe)]
    if len(wire.report(zeros)) > report.MOST_PROBE_BYTES:
        limit = wire.MOST_REPORT_BYTES // KIB
        raise section.error(f"the consumables alone overfill a report of {limit} KiB")
    config.probes |= found


def _add_cell_server(config: Config, section: Entry, names: Names, with_pools: bool) -> None:
    server = build(CellServer, section, skip={"pools"})
    server.fill_in(config.run_dir)
    pools = section.items().get("pools")
    for name, entry in (pools.items() if pools else {}).items():
        with config.faults.confining("cell_server", "pools", name):
            if not with_pools:
                raise entry.error("it has not been read")
            pool = build(Pool, entry)
            own = [*counted_complexes(name), *(jobs.complexes(name, pool) if pool.hosts else ())]
            names.claim([complex.name for complex in own], entry)
            if pool.hosts:
                config.probes[name] = _pool_probe(name, entry, server, config.site)
            server.pools[name] = pool
    config.cell_server = server
    with config.faults.confining("cell_server", "default_pool"):
        if server.default_pool and server.default_pool not in (known := config.pool_names()):
            hint = suggest(server.default_pool, known)
            raise section.items()["default_pool"].error(
                f'there is no pool "{server.default_pool}"{hint}'
            )


def _pool_probe(name: str, pool: Entry, server: CellServer, site: Site) -> Probe:
    from loadsensors.probes.cells import PoolOnHost  # Like any kind, only where it is used.

    hosts = pool.items()["hosts"].node
    options = {"url": server.url, "hosts": hosts, "munge_socket": server.munge_socket}
    options["ca"] = server.ca_file
    own = replace(pool, node=document.from_values(options, "", ()).node, line=None)
    return _probe(PoolOnHost, name, own, site, Names())
