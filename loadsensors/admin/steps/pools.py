from loadsensors.admin.settings import Setting
from loadsensors.admin.step import Step
from loadsensors.cells.jobs import PoolNames, cells_with_consumables
from loadsensors.config.model import Config
from loadsensors.gridengine.wire import GLOBAL


class Pools(Step):
    """Confines a pool's jobs to its hosts, and offers nothing until the cell server does."""

    key = "pools"
    title = "Pools of cells"

    def wanted(self, config: Config) -> dict[Setting, str]:
        wanted = {}
        for name, pool in config.job_pools().items():
            names = PoolNames(name)
            for host in self.cluster.resolve(pool.hosts):
                wanted[Setting("exechost", host, names.host)] = "true"
            for consumable in (name, *map(names.cell, cells_with_consumables(pool))):
                setting = Setting("exechost", GLOBAL, consumable)
                wanted[setting] = self.scene.read(setting) or "0"
        return wanted
