"""Probes for the licences in a qlicserver config."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from loadsensors.admin.proposal import draft
from loadsensors.admin.proposal.abilities import START_SERVICE
from loadsensors.admin.proposal.cell import Cell
from loadsensors.admin.proposal.draft import Setting
from loadsensors.admin.proposal.host import Host
from loadsensors.config.source import content_of
from loadsensors.errors import ConfigError


def read(path: Path) -> Element:
    try:
        root = ElementTree.fromstring(content_of(path))
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise ConfigError(f"{path}: expected qlicserver's config, which is XML: {error}") from None
    if root.find(".//resource[@name]") is None:
        raise ConfigError(f"{path}: expected qlicserver's config, with <resource name=...> in it")
    for each in root.iter("resource"):
        if not re.fullmatch(r"[-+]?\d{1,9}", limit := each.get("limit", "0").strip()):
            raise ConfigError(f'{path}: {each.get("name")} has the limit "{limit}", not a number')
    return root


def probes(root: Element, cell: Cell, host: Host) -> Iterator[Setting]:
    """One for each way to count, since `per` holds for all of a probe's features."""
    features: dict[str, list[Setting]] = {}
    for each in root.iter("resource"):
        if (name := each.get("name")) and each.get("served") and each.get("type") != "track":
            own = cell.resources.get(name)
            features.setdefault(own.per if own else "", []).append(_feature(name, each))
    words, doubt = _command(root)
    for per, own_features in features.items():
        name = f"lic_{per}" if per and len(features) > 1 else "lic"
        said = "From qlicserver. Compare the counts with `loadsensors probe`."
        setting = draft.probe(name, said, kind="flexlm", run=shlex.join(words), hosts=host.name)
        recheck = "Remove this line if every exec host can run the command, for a last check."
        push = f"After setup, stop qlicserver, and run here: {START_SERVICE}"
        draft.add(setting, Setting("push", True, [push]), Setting("recheck", False, [recheck]))
        draft.add(setting, *[Setting("per", per)] * bool(per), Setting("features", own_features))
        setting.off = doubt
        yield setting


def notes(root: Element, path: Path) -> Iterator[str]:
    """What has no probe."""
    resources = list(root.iter("resource"))
    kinds = {
        "No licence server has these, so Grid Engine counts them by their complex_values": [
            each for each in resources if not each.get("served")
        ],
        "qlicserver only tracks these, so they are left out": [
            each for each in resources if each.get("served") and each.get("type") == "track"
        ],
        "These are derived. Only qlicserver keeps their counts up to date": list(
            root.iter("derived")
        ),
    }
    for said, own in kinds.items():
        if own:
            yield f"{said}: {', '.join(each.get('name', '?') for each in own)}."
    if os.path.exists(limits := path.parent / "qlicserver.limits"):
        yield f"{limits} was not read. Write its limits as `capacity` and `keep`."


def _feature(name: str, resource: Element) -> Setting:
    served, limit = resource.get("served", ""), resource.get("limit")
    if limit is None:
        return Setting(name, served)
    option = "keep" if int(limit) < 0 else "capacity"
    return Setting(name, {"feature": served, option: abs(int(limit))})


def _command(root: Element) -> tuple[list[str], str | None]:
    """With the reason if it would fail, since the probe then offers no seat."""
    params = {each.get("name"): (each.text or "").strip() for each in root.iter("param")}
    named = params.get("lmutil") or "lmutil"
    program = shutil.which(named)
    servers = params.get("LM_LICENSE_FILE") or os.environ.get("LM_LICENSE_FILE", "")
    # qlicserver writes a triad as {a:b:c}, and lmutil as a,b,c.
    servers = re.sub(r"\{(.*?)\}", lambda triad: triad[1].replace(":", ","), servers)
    words = [os.path.abspath(program) if program else named, "lmstat", "-a"]
    words += ["-c", servers or "PORT@HOST"]
    if not program:
        return words, f"Left out, since {named} is not on this host. Write its path."
    return words, None if servers else "Left out, since no licence server is named. Write it."
