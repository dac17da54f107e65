from collections.abc import Iterator

from loadsensors.admin import settings
from loadsensors.admin.settings import Setting
from loadsensors.admin.step import Change, Step
from loadsensors.admin.steps.capacities import needs
from loadsensors.admin.waiting import Progress, wait_for_hosts
from loadsensors.claims import Inventory
from loadsensors.config.model import Config
from loadsensors.errors import ConfigError, GridEngineError
from loadsensors.gridengine import client, complexes, qstat, resource_maps
from loadsensors.gridengine.cluster import Cluster
from loadsensors.gridengine.complexes import Row


class Complexes(Step):
    key = "complexes"
    title = "Complexes"

    def wanted(self, config: Config) -> dict[Setting, str]:
        if conflicts := list(self.conflicts(config)):
            cure = "Rename it in the config, or make the two agree (qconf -mc)."
            raise ConfigError("\n".join([*conflicts, cure]))
        self._refuse_renaming_in_use(config)
        table, wanted = self.cluster.complexes, {}
        withheld = map(resource_maps.withheld_complex, pushed_maps(config, self.cluster))
        for complex in (*config.complexes(), *withheld):
            needed = complexes.row(complex)
            urgency = {} if complex.urgency is None else {"urgency": needed["urgency"]}
            setting, found = Setting("complex", needed["name"]), table.rows.get(needed["name"])
            if found and not self._is_ours(found):
                if urgency or setting in self.scene.journal.records:
                    wanted[setting] = " ".join(
                        {**found, **urgency}[column] for column in table.columns[1:]
                    )
                continue
            # Other forks have more columns; a plain load value shows what they should hold.
            row = {**table.rows.get("mem_free", {}), **needed}
            if found:
                tuned = ["shortcut", "urgency"] + ["default"] * (found["type"] == row["type"])
                row = {**found, **needed, **{column: found[column] for column in tuned}, **urgency}
            wanted[setting] = " ".join(row[column] for column in table.columns[1:])
        return wanted

    def conflicts(self, config: Config) -> Iterator[str]:
        """Where a complex of the site's own stands in the way of one of ours."""
        rows = self.cluster.complexes.rows
        shortcuts = {row["shortcut"]: name for name, row in rows.items()}
        # Any other takes the site's way to count.
        counted = {
            complex.name
            for probe in config.probes.values()
            for complex in probe.complexes()
            if probe.name in config.says_per
            or complex.per == "job"
            or (isinstance(probe, Inventory) and probe.totals)  # They must all count alike.
        }
        for complex in config.complexes():
            name, needed, found = complex.name, complexes.row(complex), rows.get(complex.name)
            if not found and name in shortcuts:
                yield f'"{name}" is already the shortcut of the complex {shortcuts[name]}'
            if needed["consumable"] == "HOST" and not self.cluster.fork.counts_per_host:
                yield f"{name} has `per: host`, which {self.cluster.fork} does not have"
            if not found or self._is_ours(found):
                continue
            if found["requestable"] == "FORCED" and self._has_every_capacity(config, name):
                needed["requestable"] = "FORCED"
            if _nature(found, complex.has_ids) != _nature(needed, complex.has_ids):
                yield (
                    f"the complex {name} is {_describe(found)}, "
                    f"and the config needs {_describe(needed)}"
                )
            elif name in counted and found["consumable"] != needed["consumable"]:
                yield (
                    f"the consumable {name} is {found['consumable']}, and the config needs "
                    f"{needed['consumable']} (`per` is slot for YES, job for JOB and host for HOST)"
                )

    def _has_every_capacity(self, config: Config, name: str) -> bool:
        """A new capacity for a forced complex would close its host to all other jobs."""
        own = [need for need in needs(config, self.cluster) if need.complex.name == name]
        return bool(own) and all(self.scene.read(need.setting) is not None for need in own)

    def _refuse_renaming_in_use(self, config: Config) -> None:
        rows, kept = self.cluster.complexes.rows, {each.name for each in config.complexes()}
        new = [p.name for p in config.inventories() if not p.has_own_keys and p.name not in rows]
        # Each inventory has such a complex.
        old = {name for name in rows.keys() - kept if f"{name}_troubles" in rows}
        for row in qstat.running(client.TIMEOUT) if new and old else ():
            for name in old & row.requests.keys():
                raise ConfigError(
                    f"job {row.number} still has {name}, which {new[0]} could give out again. "
                    "Wait until it has ended, or keep the old name."
                )

    def sites_own(self, name: str) -> Row | None:
        row = self.cluster.complexes.rows.get(name)
        return row if row and not self._is_ours(row) else None

    def _is_ours(self, row: Row) -> bool:
        """We make no RSMAP, so one that has become one is the site's from then on."""
        record = self.scene.journal.records.get(Setting("complex", row["name"]))
        made = record is not None and record.before is None
        return made and row["type"] != resource_maps.TYPE

    def plan_undo(self, config: Config | None) -> list[Change]:
        changes = super().plan_undo(config)
        # A service may have pushed to hosts that setup never touched, and qconf
        # refuses to drop a complex that is in use.
        dropped = {change.setting.target for change in changes if change.new is None}
        strays = [
            Change(setting, value, None)
            for host, found in (self.cluster.hosts.items() if dropped else ())
            for name, value in found.complex_values.items()
            if name in dropped
            and (setting := Setting("exechost", host, name)) not in self.scene.journal.records
        ]
        return strays + changes

    def undo(self, config: Config | None, changes: list[Change], progress: Progress) -> None:
        strays = [change for change in changes if change.setting.store != "complex"]
        settings.write(self.cluster, {change.setting: None for change in strays})
        changes = [change for change in changes if change.setting.store == "complex"]
        # A load value counts as a use too.
        if dropped := {change.setting.target for change in changes if change.new is None}:
            wait_for_hosts(self.cluster, dropped, lambda _, values: not values, progress)
        try:
            super().undo(config, changes, progress)
        except GridEngineError as error:
            raise GridEngineError(
                f"{error}\nStop the services that push it, delete the jobs that ask for it, or "
                "wait until qmaster forgets a dead host's values; then run this again."
            ) from None


def pushed_maps(config: Config, cluster: Cluster) -> list[str]:
    pushed = (c.name for p in config.probes.values() if p.push for c in p.complexes() if c.has_ids)
    return list(filter(cluster.is_map, pushed))


def _nature(row: Row, has_ids: bool) -> object:
    family = {"DOUBLE": "INT", "RESTRING": "STRING", "CSTRING": "STRING"}
    family |= {resource_maps.TYPE: "INT"} if has_ids else {}
    kind = family.get(row["type"], row["type"])
    return kind, row["consumable"] != "NO", row["requestable"] == "FORCED"


def _describe(row: Row) -> str:
    forced = "forced " * (row["requestable"] == "FORCED")
    return f"a {forced}{'plain' if row['consumable'] == 'NO' else 'consumable'} {row['type']}"
