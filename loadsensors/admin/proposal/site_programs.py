"""The site's own prologs, epilogs, starters, JSVs and load sensors, and what they seem to do."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath

from loadsensors.admin.settings import Setting
from loadsensors.admin.step import Scene
from loadsensors.admin.steps.hooks import unwrap
from loadsensors.admin.steps.jsv import Jsv
from loadsensors.errors import describe
from loadsensors.gridengine import install, objects
from loadsensors.gridengine.wire import GLOBAL
from loadsensors.text import decode, excerpt, ranges
from loadsensors.text.units import MIB

ROLES = {
    "prolog": "prolog",
    "epilog": "epilog",
    "starter_method": "starter",
    "jsv_url": "JSV",
    "load_sensor": "load sensor",
}
_PICKS = re.compile(r"(CUDA|NVIDIA)_VISIBLE_DEVICES|SGE_GPU|/dev/nvidia")
_ASKS = re.compile(r"nvidia-smi|nvml|gpu", re.IGNORECASE)
_AMD = re.compile(r"(ROCR|HIP)_VISIBLE_DEVICES|rocm-smi|amd-smi")


@dataclass
class Program:
    role: str
    command: str
    #: Such as `queue all.q`.
    place: str
    #: Its path, and its lines that are no comments.
    text: str = ""
    #: Why it could not be read.
    fault: str = ""

    @property
    def is_for_amd(self) -> bool:
        return bool(_AMD.search(self.text)) and "nvidia" not in self.text.lower()

    def describe(self, *, gpus_are_ours: bool) -> str:
        """`gpus_are_ours` if the config hands out GPUs."""
        what = f"The {self.role} {excerpt(self.command)} ({self.place})"
        # We can overrule a prolog's variables, but neither a starter's nor a device's mode.
        is_in_the_way = self.role == "starter" or (
            self.role == "prolog" and "/dev/nvidia" in self.text
        )
        then = f"Take it out {'before' if is_in_the_way else 'after'} setup"
        then = then if gpus_are_ours else "Keep it until we hand out the GPUs"
        if self.fault:
            return (
                f"{what} stays. It cannot be read here, so see whether it picks GPUs: {self.fault}"
            )
        if "qlicserver" in self.text:
            return (
                f"{what} uses qlicserver. Name its config with --qlicserver to move those licences."
            )
        if self.role == "load sensor" and _ASKS.search(self.text):
            return f"{what} seems to report GPUs. {then}, unless jobs ask for its other values."
        if self.role == "epilog" and _PICKS.search(self.text):
            return f"{what} seems to give GPUs back. Take it out together with its prolog."
        if picks := _PICKS.search(self.text):
            return f"{what} seems to pick GPUs, since it has {picks[0]}. {then}."
        if _ASKS.search(self.text):
            return f"{what} stays. It mentions GPUs, so see whether it is still needed."
        return f"{what} stays."


def find(scene: Scene) -> list[Program]:
    places: dict[tuple[str, str], dict[str, list[str]]] = {}
    for role, command, store, target in _settings(scene):
        if not objects.is_none(command) and not PurePath(command).name.startswith("loadsensors-"):
            places.setdefault((role, command), {}).setdefault(store, []).append(target)
    return [
        read(Program(role, command, "; ".join(map(_place, own, own.values()))))
        for (role, command), own in places.items()
    ]


def read(program: Program) -> Program:
    """Also the scripts among its arguments, as in `/bin/sh /site/prolog`."""
    command = re.sub(r"^(script:)?([^/@\s]+@)?", "", program.command)
    command = command.replace("$sge_root", str(install.root()))
    first, *arguments = command.split() or [""]
    program.text = command
    for path in (first, *(word for word in arguments if word.startswith("/"))):
        try:
            program.text += f"\n{_code_of(Path(path))}"
        except OSError as error:
            program.fault = program.fault or describe(error) * (path == first)
    return program


def _code_of(path: Path) -> str:
    path.stat()
    if not path.is_file():  # Opening a FIFO would hang.
        return ""
    with path.open("rb") as file:
        return re.sub(r"(?m)^[ \t]*#.*", "", decode(file.read(MIB)))


def _settings(scene: Scene) -> Iterator[tuple[str, str, str, str]]:
    """Each role and command, with where it is set. After a setup, ours stand in front of some."""
    cluster = scene.cluster
    for store, found in (("conf", cluster.configurations), ("queue", cluster.queues)):
        for target, fields in found.items():
            for name in filter(fields.__contains__, ROLES):
                value = fields[name]
                if name in ("starter_method", "jsv_url"):
                    setting = Setting("queue" if store == "queue" else "conf", target, name)
                    value = Jsv(scene).site_value(setting) or "none"
                if name == "load_sensor":
                    commands = value.replace(",", " ").split()
                else:
                    commands = list(map(unwrap, objects.parse_overrides(value).values()))
                yield from ((ROLES[name], command, store, target) for command in commands)
    defaults = install.required_common_dir() / "sge_request"
    for path in re.findall(r"(?:^|\s)-jsv\s+(\S+)", read(Program("", str(defaults), "")).text):
        yield "JSV", path, "file", defaults.name


def _place(store: str, targets: list[str]) -> str:
    if store == "conf":
        hosts = ranges.fold(each for each in targets if each != GLOBAL)
        return ", ".join(filter(None, [GLOBAL * (GLOBAL in targets), hosts]))
    return f"{store} {', '.join(dict.fromkeys(targets))}"
