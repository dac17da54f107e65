"""The qalter calls of either mode, and taking them back."""

import os
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from loadsensors.config import membership
from loadsensors.config.model import Config
from loadsensors.errors import Error
from loadsensors.gridengine import overrides, priorities, qalter
from loadsensors.gridengine.cluster import Cluster
from loadsensors.qos import planning, promotion
from loadsensors.qos.backlog import Backlog
from loadsensors.qos.demands import Demands
from loadsensors.qos.policy import Job
from loadsensors.qos.runner import Runner
from loadsensors.runtime import children

#: For a qalter that a killed server had begun.
TIME_TO_LAND = 0.5


@dataclass(frozen=True)
class Setting:
    """A config, with what it needs to know of the cluster."""

    config: Config
    members: membership.Membership
    has_fair_share: bool = False
    may_reserve: bool = False

    @classmethod
    def of(cls, config: Config) -> "Setting":
        members = membership.resolve(config, cluster := Cluster())
        if config.qos.mode == "replace":
            return cls(config, members)
        has_fair_share = priorities.Weights.of(cluster.scheduler).has_fair_share
        return cls(config, members, has_fair_share, not priorities.bar_to_reserving(cluster))


class Orders:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.issued, self._promotions = overrides.Issued(), priorities.Promotions()
        self._demands = Demands()
        #: The jobs whose promotion qmaster has.
        self.promoted: Collection[int] = ()

    def plan(self, backlog: Backlog, setting: Setting) -> planning.Plan | promotion.Plan:
        if backlog.qos.mode == "replace":
            return planning.plan(backlog, self.issued, self._runner)
        self._demands.keep_only({row.number for row in backlog.rows})
        own, shortages = self._promotions.own, self._demands.shortages
        return promotion.plan(backlog, own, setting.has_fair_share, self._runner, shortages)

    def leave_other_mode(self, mode: str) -> None:
        other = self._promotions if mode == "replace" else self.issued
        if other.has_any:
            other.take_back()

    def prepare(self, backlog: Backlog, setting: Setting) -> list[qalter.Call]:
        """They are on record when this returns, and must then be sent."""
        plan = self.plan(backlog, setting)
        if isinstance(plan, planning.Plan):
            self.promoted = ()
            self.issued.record(plan.current, plan.orders)
            return list(qalter.calls_by_value("-ot", plan.orders))
        self.promoted = plan.in_effect
        ours = set(filter(self._promotions.has_reserved, plan.current))
        large, reserving = self._reservations(plan.promoted if setting.may_reserve else [], ours)
        self._promotions.record(plan.current, plan.orders, (large - reserving) | (ours & reserving))
        return [
            *qalter.calls_by_value("-p", plan.orders),
            *qalter.calls("-R", "y", sorted(large - reserving)),
            *qalter.calls("-R", "n", sorted((ours & reserving) - large)),
        ]

    def _reservations(self, promoted: list[Job], ours: set[int]) -> tuple[set[int], set[int]]:
        """The jobs that need `-R y`, and those that have it."""
        slots = dict.fromkeys(ours, 1) | {job.number: job.slots for job in promoted}
        known = self._demands.of({job.number: job.slots for job in promoted})
        large = {number for number, job in known.items() if job.demand.can_be_overtaken}
        # Read a job again before an order: its owner's own -R y must not be taken for ours.
        to_change = {number for number in large if not known[number].reserves} | (ours - large)
        known = self._demands.of(slots, again=to_change)
        return large, {number for number, job in known.items() if job.reserves}

    def take_back(self) -> int:
        return self._promotions.take_back() + self.issued.take_back()


def withdraw_when_killed() -> None:
    """Leaves a process behind that outlives kill -9, and then takes the promotions back."""
    watched, _alive = os.pipe()
    if os.fork():
        os.close(watched)
        return
    try:
        os.setsid()
        os.dup2(watched, 0)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        children.discard_output()
        with suppress(OSError):
            Path("/proc/self/comm").write_text("ls:withdraw")
        os.read(0, 1)
        main()
    finally:
        os._exit(0)


def main() -> int:
    """Also the unit's ExecStopPost, since systemd kills that process with the server."""
    time.sleep(TIME_TO_LAND)
    with suppress(Error):  # A new server is there, or qmaster is not. doctor tells what is left.
        if priorities.Promotions().has_any:
            with overrides.sole_writer():
                priorities.Promotions().take_back()
    return 0
