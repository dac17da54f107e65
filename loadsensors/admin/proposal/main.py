"""From what was found to a config that passes `check`, and notes for the administrator."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from loadsensors.admin import casualties, setup
from loadsensors.admin.proposal import cell as cells
from loadsensors.admin.proposal import draft, gpus, qlicserver, site_programs, storage
from loadsensors.admin.proposal import host as hosts
from loadsensors.admin.proposal.cell import Cell
from loadsensors.admin.proposal.draft import Setting
from loadsensors.admin.proposal.host import Host
from loadsensors.admin.proposal.site_programs import Program
from loadsensors.admin.steps.complexes import Complexes
from loadsensors.config import load, source
from loadsensors.config.model import Config
from loadsensors.errors import ConfigError, Error
from loadsensors.gridengine import install
from loadsensors.text import printable

NAME = "loadsensors.yaml"
QOS = """\
# To have some users' jobs start within a promised time, and leave the order of all others alone:
# qos:
#   mode: promote
#   classes:
#     gold: {users: [alice], start_within: 5m}
"""


class Proposal(NamedTuple):
    text: str
    notes: list[str]


def propose(qlicserver_config: Path | None = None) -> Proposal:
    licences = qlicserver.read(qlicserver_config) if qlicserver_config else None
    cell, host = cells.look(), hosts.look()
    programs = site_programs.find(cell.scene) if cell.scene else []
    more, notes = list[Setting](), list[str]()
    if qlicserver_config and licences is not None:
        more += qlicserver.probes(licences, cell, host)
        notes += qlicserver.notes(licences, qlicserver_config)
    text, found = compose(cell, host, programs, more)
    return Proposal(text, list(map(printable, [*found, *notes, *_next_steps(cell, text)])))


def compose(cell: Cell, host: Host, programs: list[Program], more: list[Setting]) -> Proposal:
    is_amd = any(each.is_for_amd for each in programs)
    for_gpus = list(gpus.probes(cell, host, is_amd=is_amd))
    for probe in for_gpus if any("SGE_GPU" in each.text for each in programs) else ():
        gpus.keep_sge_gpu(probe)
    probes = [*for_gpus, *storage.probes(cell, host), *more]
    for at, probe in enumerate(probes):
        probe.off = probe.off or _obstacle(probes[: at + 1], cell)
    section = draft.probes_section(probes)
    are_ours = bool(_config(section).inventories())
    found = [cell.gap] * bool(cell.gap) + list(gpus.describe(cell, host))
    found += [each.describe(gpus_are_ours=are_ours) for each in programs]
    head = "\n".join(draft.comment([f"Proposed by `loadsensors init` on {host.name}.", *found]))
    notes = list(found)
    for probe in (*for_gpus, *more):
        notes += [f"{probe.key}: {probe.off}"] if probe.off else _choices(probe)
    return Proposal(f"{head}\n\n{section}\n{QOS}", notes)


def _choices(probe: Setting) -> Iterator[str]:
    """What the administrator must decide or do."""
    for option in probe.value if isinstance(probe.value, list) else ():
        if option.key in ("assign", "export", "models", "fence", "push") and (
            option.off or option.comments
        ):
            yield f"{probe.key}.{option.key}: {option.off or ' '.join(option.comments)}"


def _config(text: str) -> Config:
    config = load.from_content(text.encode(), Path(NAME))
    for fault in config.faults.values():
        raise ConfigError(fault)
    return config


def _obstacle(probes: list[Setting], cell: Cell) -> str | None:
    """Why `check` or setup would refuse the last of the probes."""
    try:
        config = _config(draft.probes_section(probes))
    except ConfigError as error:
        return f"Left out, since it is not valid: {str(error).partition(': ')[2]}"
    own = Config(path=None, says_per=config.says_per)
    own.probes[probes[-1].key] = config.probes[probes[-1].key]
    conflicts = list(Complexes(cell.scene).conflicts(own)) if cell.scene else []
    return f"Left out, since {'; '.join(conflicts)}." if conflicts else None


def _next_steps(cell: Cell, text: str) -> Iterator[str]:
    if cell.scene:
        try:
            config = _config(text)
            config.path = None  # The file is not saved yet.
            for part in setup.plan(config, cell.scene):
                if part.title == casualties.TITLE:
                    yield from (f"{part.title}:", *(f"  {note}" for note in part.notes))
        except Error as error:
            yield f"Setup will stop: {error}"
    with suppress(OSError):
        if (found := source.standard_config()) and os.path.getsize(found):
            yield f"{found} exists already. Compare the two before you replace it."
    place = install.required_common_dir() / NAME if cell.exists else source.SYSTEM_CONFIG
    command = "setup" if cell.exists else "report"
    yield f"Nothing was changed. With this config in {place}, run: loadsensors {command}"
