import time

from loadsensors.admin.settings import Setting
from loadsensors.admin.step import Step
from loadsensors.admin.waiting import Progress, report_interval, wait_for_hosts
from loadsensors.claims.contract import SharedPool
from loadsensors.config.model import Config
from loadsensors.gridengine.wire import GLOBAL


class Pools(Step):
    """Confines a pool's jobs to its hosts, and offers nothing until its server does."""

    key = "pools"
    title = "Pools of cells"

    def wanted(self, config: Config) -> dict[Setting, str]:
        wanted = {}
        for pool in shared_pools(config).values():
            for host in self.cluster.resolve(pool.hosts):
                wanted[Setting("exechost", host, pool.tag)] = "true"
            for name in pool.free_texts:
                wanted[Setting("exechost", GLOBAL, name)] = "-"
            for name, nothing in {**dict.fromkeys(pool.consumables, "0"), pool.turn: "+"}.items():
                setting = Setting("exechost", GLOBAL, name)
                wanted[setting] = self.scene.read(setting) or nothing
        return wanted

    def prepare(self, config: Config, progress: Progress) -> None:
        """An execd hears of the prolog with its next report, and a job could get there first."""
        changed = (change.setting.target for change in self.plan(config))
        if hosts := set(changed) - {GLOBAL}:
            heard_at = time.monotonic() + report_interval(self.cluster) + 1

            def has_heard(host: str, _: object) -> bool:
                return host not in hosts or time.monotonic() > heard_at

            wait_for_hosts(self.cluster, shared_pools(config), has_heard, progress)


def shared_pools(config: Config) -> dict[str, SharedPool]:
    return {name: pool for each in config.needs() for name, pool in each.pools.items()}
