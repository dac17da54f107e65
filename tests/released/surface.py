"""Prints the public surface, one fact a line. A line that was released must stay true."""

import dataclasses
import enum
import importlib
import inspect
import json
import re
import socket
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import redirect_stdout, suppress
from pathlib import Path

import click
from prometheus_client.parser import text_string_to_metric_families

from docs import make_reference
from loadsensors.cli.main import main
from tests.cellserver.users import ask, request
from tests.support.cell_server import CellServer
from tests.support.programs import BIN, environment, loadsensors, write
from tests.support.waiting import wait_for

MODULES = ("probes", "probes.licences", "claims", "testing", "qos", "cells.client")
EVERY_KIND = """
    probes:
      gpu: {kind: gpu, mig: [1g.10gb], push: true}
      scratch: {kind: disk, path: /}
      facts: {kind: facts, paths: {home: /home}}
      several: {kind: command, run: x, values: [key]}
      flexlm: {kind: flexlm, run: x, features: {cad: CAD}, push: true}
      rlm: {kind: rlm, run: x, features: {cfd: CFD}}
      seats: {kind: process, match: x, limit: 1}
    tags: {build: {hosts: node1}}
    cell_server: {pools: {cells: {ids: c1, hosts: node1}}}
    """


def commands(command=main, path="loadsensors"):
    required = [each.name for each in command.params if each.required]
    yield f"command {path} requires {len(required)}"
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            form = "" if parameter.is_flag else " VALUE" + "..." * parameter.multiple
            names = [*parameter.opts, *filter(None, [parameter.envvar])]
            yield from (f"command {path} {name}{form}" for name in names)
        else:
            yield f"command {path} {parameter.name.upper()}{'...' * (parameter.nargs < 0)}"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def config_keys():
    page, chapter = make_reference.page(make_reference.options), ""
    kinds = dict(re.findall(r"^## `kind: (\w+)`(.*?)(?=^## |\Z)", page, re.MULTILINE | re.DOTALL))
    page = re.sub(r"Its options are those of `(\w+)`.", lambda same: kinds[same[1]], page)
    for part in page.split("\n##")[1:]:
        title = part.partition("\n")[0].strip("# ").replace("`", "")
        chapter, place = (chapter, f"{chapter} > {title}") if part[0] == "#" else (title, title)
        rows = re.findall(r"^\| `(\w+)` \| [^|]* \| ([^|]*) \|", part, re.MULTILINE)
        yield from (f"config {place}: {key}" for key, _ in rows)
        yield f"config {place} requires {sorted(key for key, d in rows if d == 'required')}"


def complexes():
    with tempfile.TemporaryDirectory() as folder:
        done = loadsensors("complexes", "--json", "-c", write(Path(folder, "c"), EVERY_KIND))
    for row in json.loads(done.stdout):
        yield "complex {name} {type} {relop} {requestable} {consumable}".format(**row)


def python_names():
    for module in (importlib.import_module(f"loadsensors.{name}") for name in MODULES):
        for name in module.__all__:
            yield from _described(f"python {module.__name__}.{name}", getattr(module, name))


def _described(path, thing):
    yield path
    if inspect.isfunction(thing):
        yield from _parameters(path, thing)
    elif not inspect.isclass(thing):
        return
    elif issubclass(thing, enum.Enum):
        yield from (f"{path}.{name}" for name in thing.__members__)
    elif issubclass(thing, Exception):
        yield from (f"{path} is {base.__name__}" for base in thing.__mro__[1:-3])
    else:
        if not inspect.isabstract(thing):
            yield from _parameters(path, thing)
        fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
        names = [*(field.name for field in fields), *getattr(thing, "__struct_fields__", ())]
        yield from (f"{path}.{name}" for name in names if not name.startswith("_"))
        yield f"{path} is abstract in {sorted(getattr(thing, '__abstractmethods__', ()))}"
        for name, method in inspect.getmembers(thing, inspect.isfunction):
            if not name.startswith("_"):
                yield from _described(f"{path}.{name}", method)


def _parameters(path, function):
    parameters = inspect.signature(function).parameters.values()
    yield f"{path} requires {[each.name for each in parameters if each.default is each.empty]}"
    for place, each in enumerate(parameters):
        if each.kind is not each.POSITIONAL_ONLY:
            yield f"{path}({each.name}=)"
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            yield f"{path}({place}: {each.name})"


def routes():
    pools = "pools: {cells: {ids: 'c[1-5]', attributes: {c1+c5: {board: a}}}, rack: {ids: r1, sets: {s: r1}}}"
    with CellServer(pools) as server:
        body = {"count": 2, "where": {"board": "a"}, "seconds": 60, "note": "n", "wait": 1}
        own = request(server, "POST", "/v1/pools/cells/leases", body)[1]["id"]
        waiter = ask(server, ids=["c1"], wait=200)
        wait_for(lambda: request(server, "GET", "/v1/pools/cells")[1]["waiting"])
        for method, target, *body in [
            ("POST", "/v1/pools/cells/leases", {"ids": ["c2"]}),
            ("POST", "/v1/pools/rack/leases", {"set": "s"}),
            ("POST", "/v1/pools/cells/leases", {"ids": ["c1"]}),
            ("POST", "/v1/pools/cells/leases", {"count": 9}),
            ("POST", "/v1/pools/cells/drain", {"ids": ["c3"], "reason": "fan"}),
            ("GET", "/v1/pools"),
            ("GET", "/v1/pools/cells?after=0&wait=1&cells=true"),
            ("GET", "/v1/pools/cells/offers?count=1&limit=1"),
            ("GET", "/v1/pools/cells/offers?ids=c1&where=board=a"),
            ("GET", "/v1/pools/rack/offers?set=s"),
            ("GET", "/v1/pools/cells/history?ids=c1&user=nobody&since=1&until=9999999999&limit=0"),
            ("GET", "/v1/pools/cells/history"),
            ("GET", "/v1/leases/ID"),
            ("POST", "/v1/leases/ID/renew", {"seconds": 60}),
            ("POST", "/v1/pools/cells/resume", {"ids": ["c3"]}),
            ("GET", "/"),
            ("GET", "/metrics"),
            ("DELETE", "/v1/leases/ID?ids=c5"),
            ("DELETE", "/v1/leases/ID"),
        ]:
            status, answer = request(server, method, target.replace("ID", own), *body)
            route = " ".join(["route", method, target, *map(json.dumps, body), str(status)])
            yield route
            yield from (f"{route} {field}" for field in _fields(answer))
            if target == "/metrics":
                yield from _metrics(answer)
        waiter.close()


def _fields(document, path=""):
    if isinstance(document, list):
        for element in document:
            yield from _fields(element, f"{path}[]")
    elif isinstance(document, dict):
        for name, value in document.items():
            yield from _fields(value, f"{path}.{name}")
    elif path:
        yield path


def service_metrics():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"

    def scraped():
        with suppress(OSError), urllib.request.urlopen(f"http://{address}/metrics") as answer:
            text = answer.read().decode()
            return text.count("loadsensors_probe_up{") == text.count("_age_seconds{") == 2 and text

    with tempfile.TemporaryDirectory() as folder:
        config = f"""
            run_dir: {folder}
            service: {{metrics: "{address}"}}
            probes:
              seats: {{kind: static, value: 1, consumable: true, push: true}}
              word: {{kind: static, value: x, type: STRING}}
            """
        argv = [BIN / "loadsensors", "serve", "-c", write(Path(folder, "config"), config)]
        with subprocess.Popen(argv, env=environment(SGE_ROOT=folder)) as service:
            try:
                yield from _metrics(wait_for(scraped))
            finally:
                service.terminate()


def _metrics(text):
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            yield f"metric {sample.name} {family.type}"
            yield from (f"metric {sample.name} has {label}" for label in sample.labels)


def facts():
    parts = commands, config_keys, complexes, python_names, routes, service_metrics
    return list(dict.fromkeys(fact for part in parts for fact in part()))


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):  # The servers that it starts print their logs.
        found = facts()
    print(*found, sep="\n")
