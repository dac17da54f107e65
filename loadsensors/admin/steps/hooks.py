from collections.abc import Callable, Iterator
from pathlib import PurePath

from loadsensors.admin.installation import configurable, launcher
from loadsensors.admin.journal import Record
from loadsensors.admin.settings import Setting
from loadsensors.admin.step import Step
from loadsensors.admin.steps.complexes import Complexes
from loadsensors.config.model import Config
from loadsensors.gridengine import objects
from loadsensors.gridengine.objects import is_none
from loadsensors.gridengine.wire import GLOBAL
from loadsensors.probes.gpu import Gpu

LOGINS = ("qlogin", "rlogin", "rsh")


class Hooks(Step):
    """The prolog and epilog, each in front of the site's own."""

    key = "hooks"
    title = "Prolog and epilog"

    def wanted(self, config: Config) -> dict[Setting, str]:
        if not (needs := config.needs()):
            return {}
        path = configurable(config.path) if config.path else "-"
        arguments = [str(path), str(configurable(config.run_dir)), "$host", "$job_owner"]
        # The hooks must know these even when the config is broken, or no longer has them.
        # Backwards, since the launcher takes the first that fits, and `x` fits `x.y` too.
        gives = sorted((name for each in needs for name in each.gives), reverse=True)
        signs = sorted({sign for each in needs for sign in (*each.signs, each.mark) if sign})
        arguments += [":".join(["gives", *gives]), ":".join(["signs", *signs])]
        wanted: dict[Setting, str] = {}
        for hook in ("prolog", "epilog"):
            ours = " ".join([f"root@{launcher(f'loadsensors-{hook}')}", *arguments])
            wanted |= self._wrap_everywhere(hook, ours)
        return wanted

    def notes(self, config: Config) -> Iterator[str]:
        if self.plan(config):
            folder = launcher("loadsensors").parent
            yield f"Every exec host needs {folder}: a missing prolog puts its queue in error."
            yield from (each.advice for each in config.needs() if each.advice)
            yield from self._counting_advice(config)
        settings = self.cluster.configurations.values() if config.fenced() else ()
        if any("sshd" in own.get(f"{way}_daemon", "") for own in settings for way in LOGINS):
            yield (
                "With pam_systemd, sshd takes a session out of its fence. Set the commands and "
                f"daemons of {', '.join(LOGINS)} to builtin."
            )

    def _counting_advice(self, config: Config) -> Iterator[str]:
        """A complex of the site's own keeps its way to count, whatever the probe's default is."""
        for probe in (each for each in config.inventories() if isinstance(each, Gpu)):
            name, row = probe.name, Complexes(self.scene).sites_own(probe.name)
            if row["consumable"] == "YES" if row else probe.per == "slot":
                fact = f"{name} counts for each slot, so `-pe smp 8 -l {name}=1` takes eight GPUs."
                cure = (
                    "That is your complex's own setting."
                    if row
                    else "With `per: job` it takes one."
                )
                yield f"{fact} {cure}"

    def without_ours(self, record: Record, current: str | None) -> str | None:
        if current is None:
            return None
        return _each(current, unwrap) if record.setting.store == "queue" else unwrap(current)

    def _wrap_everywhere(self, hook: str, ours: str) -> dict[Setting, str]:
        """A host's hook replaces the global one, and a queue's replaces both."""

        def wrap(own: str) -> str:
            return ours if is_none(theirs := unwrap(own)) else f"{ours} -- {theirs}"

        wanted = {
            Setting("conf", host, hook): wrap(fields.get(hook, "none"))
            for host, fields in self.cluster.configurations.items()
            if host == GLOBAL or hook in fields
        }
        for queue, fields in self.cluster.queues.items():
            if not all(map(is_none, objects.parse_overrides(fields[hook]).values())):
                wrapped = _each(fields[hook], lambda own: own if is_none(own) else wrap(own))
                wanted[Setting("queue", queue, hook)] = wrapped
        return wanted


def _is_ours(command: str) -> bool:
    return PurePath(command.partition(" ")[0]).name in ("loadsensors-prolog", "loadsensors-epilog")


def unwrap(command: str) -> str:
    """The site's own hook."""
    return (command.partition(" -- ")[2] or "none") if _is_ours(command) else command


def _each(value: str, change: Callable[[str], str]) -> str:
    overrides = objects.parse_overrides(value).items()
    return objects.format_overrides({where: change(own) for where, own in overrides})
