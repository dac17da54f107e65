"""One step of setup. A step says what it wants; planning, saving and undoing are common."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import ClassVar

from loadsensors.admin import settings
from loadsensors.admin.journal import Journal, Record
from loadsensors.admin.settings import Setting, same
from loadsensors.admin.waiting import Progress
from loadsensors.config.model import Config
from loadsensors.gridengine.cluster import Cluster


@dataclass(frozen=True)
class Change:
    setting: Setting
    old: str | None
    new: str | None


@dataclass
class Scene:
    """What every step works on."""

    cluster: Cluster = field(default_factory=Cluster)
    journal: Journal = field(default_factory=Journal)

    def read(self, setting: Setting) -> str | None:
        return settings.read(self.cluster, setting)


class Step:
    #: Stands in the journal, so it must never change.
    key: ClassVar[str]
    title: ClassVar[str]

    def __init__(self, scene: Scene) -> None:
        self.scene, self.cluster = scene, scene.cluster

    def wanted(self, config: Config) -> dict[Setting, str]:
        raise NotImplementedError

    def notes(self, config: Config) -> Iterable[str]:
        """What the administrator should know about this step."""
        return ()

    def prepare(self, config: Config, progress: Progress) -> None:
        """Runs when the steps before this one have been applied."""

    def will_drift(self, config: Config) -> Iterable[Setting]:
        """Settings that a service will change, and so are saved even if this step leaves them."""
        return ()

    def without_ours(self, record: Record, current: str | None) -> str | None:
        """What to leave of a setting that somebody changed after we did."""
        return record.before

    def plan(self, config: Config) -> list[Change]:
        return self._changes(self.wanted(config).items())

    def apply(self, config: Config, changes: list[Change]) -> None:
        journal = self.scene.journal
        unsaved = [each for each in self.will_drift(config) if each not in journal.records]
        if not changes and not unsaved:
            return
        for setting in unsaved:
            value = self.scene.read(setting)
            journal.records[setting] = Record(self.key, setting, value, value)
        for change in changes:
            earlier = journal.records.get(change.setting)
            before = self._original(earlier) if earlier else change.old
            journal.records[change.setting] = Record(self.key, change.setting, before, change.new)
        journal.save()
        settings.write(self.cluster, {change.setting: change.new for change in changes})

    def plan_undo(self, config: Config | None) -> list[Change]:
        """Put back what `config` no longer needs; everything if there is none."""
        return self._changes((r.setting, self._original(r)) for r in self._unwanted(config))

    def undo(self, config: Config | None, changes: list[Change], progress: Progress) -> None:
        settings.write(self.cluster, {change.setting: change.new for change in changes})
        if unwanted := self._unwanted(config):
            for record in unwanted:
                del self.scene.journal.records[record.setting]
            self.scene.journal.save()

    def site_value(self, setting: Setting) -> str | None:
        """The setting as it would be without us."""
        record = self.scene.journal.records.get(setting)
        return self._original(record) if record else self.scene.read(setting)

    def _unwanted(self, config: Config | None) -> list[Record]:
        wanted = self.wanted(config) if config else {}
        records = self.scene.journal.records.values()
        return [each for each in records if each.step == self.key and each.setting not in wanted]

    def _original(self, record: Record) -> str | None:
        current = self.scene.read(record.setting)
        if same(current, record.after) or same(current, record.before):
            return record.before
        return self.without_ours(record, current)

    def _changes(self, values: Iterable[tuple[Setting, str | None]]) -> list[Change]:
        return [
            Change(setting, old, new)
            for setting, new in values
            if settings.exists(self.cluster, setting)
            and not same(old := self.scene.read(setting), new)
        ]
