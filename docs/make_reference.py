"""Writes the pages that are made from the code: `python -m docs.make_reference`."""

import dataclasses
import inspect
import json
import re
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from typing import get_args

import click
from click.testing import CliRunner

from loadsensors.cli.main import main
from loadsensors.config import reference
from loadsensors.config.model import Config
from loadsensors.options import options_of
from loadsensors.probes import kinds
from loadsensors.probes.base import Probe

OPTIONS = """# Config options

This page lists every option of the config, and is made from the code. The config is usually
`$SGE_ROOT/$SGE_CELL/common/loadsensors.yaml`, and `loadsensors check` validates it."""
COMMANDS = """# Commands

This page lists every command, and is made from the code. A command exits with 0 when it is done,
and with 1 when it has failed. It exits with 2 for a wrong command line or config, and with 3 when
cells are busy."""
COMPLEXES = """# Complexes

`loadsensors setup` defines these complexes. This page is made from the code, for the config in
each section, so the names in your cluster may differ. `loadsensors complexes` prints yours."""
#: By section, a config that has every complex of that kind.
EXAMPLES = {
    "Every host": "probes: {}",
    "GPUs": "probes: {gpu: {kind: gpu, push: true, shares: 4, models: {h100: '*H100*'}}}",
    "Devices": "probes: {port: {kind: devices, ids: 'p[1-4]'}}",
    "Licences": "probes: {lic: {kind: rlm, run: rlmstat, features: {cad: CAD}, push: true}}",
    "Cells": "cell_server: {listen: 'master:7480', pools: {cells: {ids: c1, hosts: node1}}}",
}
#: By pattern. The first that matches counts.
MEANINGS = {
    "loadsensors_failing": "How many probes fail.",
    "loadsensors_reason": "Why probes fail. It is left out while none does.",
    "loadsensors_alarm": "How many `critical` probes fail, or 1 if the load sensor cannot work.",
    "loadsensors_push": "`ok`, or why the service cannot push.",
    "loadsensors_pusher_*": "Which host pushes this global probe.",
    "loadsensors_prolog": "Why jobs have failed to start here in the last 3 minutes.",
    "loadsensors_orders_*": "Drains from the master that wait for the host.",
    "loadsensors_packed_*": "The table of `gpus --cluster`, in pieces.",
    "loadsensors_*": "For our own use.",
    "gpu_model": "Such as `Tesla_T4`. [Mixed models](gpus.md#mixed-models) are joined by `+`.",
    "gpu_mem": "The most memory among those GPUs. With `assign: false`, the least.",
    "gpu_cc": "The same, for the compute capability.",
    "gpu_parts": "The JSV adds it, so that no GPU is given under two names.",
    "*_free": "How many are free.",
    "*_total": "How many there are, also counting those that are out of service.",
    "*_troubles": "How many things need an administrator. Watch this count.",
    "*_trouble": "What needs an administrator. qmaster can keep this text after a network outage.",
    "cells_ids": "A job asks for particular cells.",
    "cells_where": "A job asks for cells with these attributes.",
    "cells_set": "A job asks for a named set.",
    "cells_lease": "A job runs on a lease or a booking of its owner.",
    "cells_now": "qsub reserves the cells at once.",
    "cells_host": "The host can reach the pool. The JSV asks for it.",
    "cells_t*": "The JSV adds it for [a job that takes turns](waiting-for-cells.md).",
    "cells.*": "One cell. The JSV asks for it in place of `cells_ids`.",
    "*": "What jobs ask for. [Its load value](waiting.md#reservations) is usually the total.",
}


def table(rows):
    lines = [f"| `{row.name}` | {row.type} | {row.default} | {row.doc} |" for row in rows]
    return "\n".join(["| Option | Type | Default | Meaning |", "|---|---|---|---|", *lines])


def nested(kind, path):
    """Each section inside a type, with its keys."""
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        yield path, kind
    elif getattr(kind, "__origin__", None) is dict and not hasattr(kind, "__metadata__"):
        yield from nested(get_args(kind)[1], f"{path}.NAME")
    else:
        for part in get_args(kind):
            yield from nested(part, path)


def sections(cls, prefix=""):
    for option in options_of(cls).values():
        for path, inner in nested(option.type, prefix + option.name):
            if inner is not Probe:
                yield from (f"### `{path}`", table(reference.rows(inner)))
                yield from sections(inner, f"{path}.")


def options():
    yield from (OPTIONS, "## Sections", table(reference.rows(Config)), *sections(Config))
    yield from ("## Every probe", table(reference.rows(Probe)))
    first_with = {}
    for kind in kinds.BUILT_IN:
        section = reference.of_kind(kind)
        if (first := first_with.setdefault(table(section.options), kind)) != kind:
            yield from (f"## `kind: {kind}`", f"{section.doc} Its options are those of `{first}`.")
            continue
        yield from (f"## `kind: {kind}`", section.doc, table(section.options))
        yield from sections(kinds.load(kind))


def commands():
    yield from (COMMANDS, "## Every command")
    yield from command(click.Context(main, info_name="loadsensors"))


def command(context):
    own = context.command
    yield f"### {context.command_path}"
    yield f"    {' '.join([context.command_path, *own.collect_usage_pieces(context)])}"
    # click starts a paragraph that must not be wrapped with a backspace.
    yield inspect.cleandoc(own.help).replace("\b\n", "").replace("<", r"\<")
    records = (p.get_help_record(context) for p in own.params if isinstance(p, click.Option))
    if lines := [f"- `{names}`: {meaning}" for names, meaning in filter(None, records)]:
        yield "\n".join(lines)
    for name in own.list_commands(context) if isinstance(own, click.Group) else ():
        if not (child := own.get_command(context, name)).hidden:
            yield from command(click.Context(child, context, name))


def complexes():
    yield COMPLEXES
    seen = set()
    for title, example in EXAMPLES.items():
        lines = ["| Complex | Type | Meaning |", "|---|---|---|"]
        with tempfile.NamedTemporaryFile("w") as file:
            print(example, file=file, flush=True)
            shown = CliRunner().invoke(main, ["complexes", "--json", "-c", file.name])
        for row in json.loads(shown.output):
            name = re.sub(r"(?<=_)\d+$", "N", row["name"])
            if name not in seen:
                seen.add(name)
                meaning = next(text for key, text in MEANINGS.items() if fnmatch(name, key))
                kind = row["type"] + ", consumable" * (row["consumable"] != "NO")
                lines.append(f"| `{name}` | {kind} | {meaning} |")
        yield from (f"## {title}", f"    {example}", "\n".join(lines))


def page(blocks):
    return "\n\n".join(blocks()) + "\n"


PAGES = {"options.md": options, "commands.md": commands, "complexes.md": complexes}

if __name__ == "__main__":
    for name, blocks in PAGES.items():
        Path(__file__).with_name(name).write_text(page(blocks))
