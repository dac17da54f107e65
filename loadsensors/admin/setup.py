"""Brings a cluster to what a config needs, or back to what it was."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from loadsensors.admin import casualties, installation, services, systemd_mode
from loadsensors.admin.journal import journal_path
from loadsensors.admin.settings import Setting
from loadsensors.admin.step import Change, Scene, Step
from loadsensors.admin.steps.capacities import Capacities
from loadsensors.admin.steps.complexes import Complexes
from loadsensors.admin.steps.hooks import Hooks
from loadsensors.admin.steps.jsv import Jsv, JsvNotes
from loadsensors.admin.steps.mailer import MailerNotes
from loadsensors.admin.steps.pools import Pools
from loadsensors.admin.steps.rights import Rights
from loadsensors.admin.steps.scheduler import Scheduler
from loadsensors.admin.steps.sensor import Sensor
from loadsensors.admin.steps.starter import Starter, StarterNotes
from loadsensors.admin.steps.tags import Tags
from loadsensors.admin.steps.thresholds import Thresholds
from loadsensors.admin.steps.verification import Verification
from loadsensors.admin.waiting import Progress
from loadsensors.config.model import Config
from loadsensors.errors import ConfigError, Error
from loadsensors.runtime import files
from loadsensors.text import ranges

STEPS: tuple[type[Step], ...] = (
    Complexes,
    Tags,
    Rights,
    Sensor,
    Hooks,
    MailerNotes,
    StarterNotes,
    Starter,
    JsvNotes,
    Jsv,
    Verification,
    Pools,
    Scheduler,
    Capacities,
    Thresholds,
)


@dataclass(frozen=True)
class Part:
    title: str
    changes: list[Change]
    notes: list[str]


def plan(config: Config | None, scene: Scene) -> list[Part]:
    """With no config, the plan for removing everything."""
    if config:
        systemd_mode.refuse(config, scene.cluster)
    steps = [step(scene) for step in STEPS]
    parts = [Part(s.title, s.plan(config), list(s.notes(config))) for s in steps] if config else []
    parts += [Part(step.title, step.plan_undo(config), []) for step in reversed(steps)]
    if config and any(part.changes for part in parts):
        parts.append(Part(casualties.TITLE, [], casualties.notes(config, scene)))
    return [part for part in parts if part.changes or part.notes]


def refuse_unsafe(config: Config) -> None:
    if problems := [*installation.config_problems(config), *installation.install_problems()]:
        raise ConfigError("\n".join(f"{problem}: {cure}" for problem, cure in problems))


def apply(config: Config | None, progress: Progress) -> Iterator[Part]:
    """Yields each part once it is done."""
    lock = journal_path().with_suffix(".lock")
    with files.locked_as_owner(lock, busy="another `loadsensors setup` is running"):
        scene = Scene()
        unknown = {record.step for record in scene.journal.records.values()}
        if unknown := unknown - {step.key for step in STEPS}:
            raise Error(f"a newer loadsensors set up {', '.join(unknown)}; upgrade this one")
        planned = plan(config, scene)  # A step that would refuse does so before anything changes.
        yield from (part for part in planned if part.title == casualties.TITLE)
        if not config and scene.journal.records:
            services.require_stopped(scene, progress)
        steps = [step(scene) for step in STEPS]
        for step in steps if config else ():
            assert config
            step.prepare(config, progress)
            changes, notes = step.plan(config), list(step.notes(config))
            step.apply(config, changes)
            if changes or notes:
                yield Part(step.title, changes, notes)
        for step in reversed(steps):
            step.undo(config, changes := step.plan_undo(config), progress)
            if changes:
                yield Part(step.title, changes, [])
        if not config:
            for leftover in (*lock.parent.glob("loadsensors.seats.*"), lock):
                files.remove_as_owner(leftover)


def diff(changes: list[Change]) -> Iterator[str]:
    """Lines that start with - or +, one pair for all the hosts, or cells, that change alike."""
    alike: dict[tuple[str, str, str | None, str | None], list[Setting]] = {}
    for change in changes:
        store, target, name = change.setting
        old, new = change.old, change.new
        if store == "complex":  # Its shortcut is its name, unless the site says otherwise.
            old, new = (row and row.removeprefix(f"{target} ") for row in (old, new))
        family = re.sub(r"(\.\D*)\d+$", r"\1", target if store == "complex" else name)
        alike.setdefault((store, family, old, new), []).append(change.setting)
    for (kind, _, old, new), group in alike.items():
        targets = list(dict.fromkeys(setting.target for setting in group))
        where = ",".join(targets) if kind == "queue" else ranges.fold(targets)
        names = {setting.name for setting in group if setting.name}
        name = "".join(names) if kind == "file" else ranges.fold(names)
        for sign, value in (("-", old), ("+", new)):
            if value is not None:
                yield f"{sign} {_line(kind, where, name, value)}"


def _line(kind: str, where: str, name: str, value: str) -> str:
    if kind == "exechost":
        return f"exechost {where}: complex_values {name}={value}"
    if kind == "file" and name:
        return f"file {where}: the line {value}"
    if kind in ("complex", "file", "scheduler"):
        return f"{kind} {where}: {value}"
    return f"{kind} {where}: {name} {value}" if name else f"{kind} {where}"
