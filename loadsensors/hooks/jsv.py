"""The server JSV: qmaster's conversation, with the site's own JSV asked first."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import IO

from loadsensors import commands, logs
from loadsensors.config.load import load
from loadsensors.config.source import version_of
from loadsensors.errors import Error, describe
from loadsensors.gridengine import jsv
from loadsensors.gridengine.jsv import Answer
from loadsensors.hooks.submission import Verifier, without_config

# The launcher hands us qmaster's pipe here, where no stray print can reach it.
ANSWERS = 3
QUIT_STATUS = 75


def main(config_path: str, site_jsv: str, pools: str) -> int:
    logs.configure("info", "syslog")
    ours, theirs = _Ours(Path(config_path), pools.split()), _SiteJsv(site_jsv)
    job: list[str] = []
    with open(ANSWERS, "wb", buffering=0) as qmaster:
        while (line := _read(sys.stdin.buffer)) not in (None, "QUIT"):
            try:
                if line == "START":
                    job.clear()
                    _write(qmaster, theirs.start())
                elif line == "BEGIN":
                    _write(qmaster, _judge(job, theirs, ours).lines())
                else:
                    job.append(str(line))
            except Error as error:  # The site's JSV failed, and qmaster hears it as it would have.
                _write(qmaster, [f"ERROR {error}"])
    theirs.quit()
    return QUIT_STATUS


def _judge(job: list[str], theirs: "_SiteJsv", ours: "_Ours") -> Answer:
    first, params = theirs.verify(job), jsv.parse_params(job)
    if first.is_rejection:
        return first
    return first.then(ours.verify(params | first.params if first.state == "CORRECT" else params))


def _read(stream: IO[bytes]) -> str | None:
    """A job's text goes through byte for byte, whatever its encoding."""
    line = stream.readline()
    return line.decode(errors="surrogateescape").removesuffix("\n") if line else None


def _write(stream: IO[bytes], lines: list[str]) -> None:
    stream.write("".join(f"{line}\n" for line in lines).encode(errors="surrogateescape"))


class _Ours:
    """Follows the config, and keeps the last good one."""

    def __init__(self, path: Path, pools: list[str]) -> None:
        self._path, self._pools = path, pools
        self._verifier: Verifier | None = None
        self._version: object = None
        self._error = ""

    def verify(self, params: jsv.Params) -> Answer:
        try:
            if (version := version_of(self._path)) != self._version:
                self._version = version
                self._verifier = Verifier(load(self._path))
        except Exception as error:
            self._error = describe(error)
            logs.error("config refused", reason=self._error)
        if not self._verifier:
            return without_config(params, self._pools, self._error)
        try:
            return self._verifier.verify(params)
        except Exception as error:
            logs.error("JSV failed", exc_info=True)
            return without_config(params, self._pools, describe(error))


class _SiteJsv:
    def __init__(self, path: str) -> None:
        self._path = path
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> list[str]:
        if not self._path:
            return ["STARTED"]
        if not self._process or self._process.poll() is not None:
            self._process = commands.start(
                [self._path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        return self._ask(["START"], lambda line: line == "STARTED")

    def verify(self, job: list[str]) -> Answer:
        if not self._path:
            return Answer()
        return jsv.parse_answer(self._ask([*job, "BEGIN"], lambda line: line.startswith("RESULT")))

    def quit(self) -> None:
        if self._process and self._process.poll() is None:
            self._process.communicate(b"QUIT\n")

    def _ask(self, lines: list[str], is_last: Callable[[str], bool]) -> list[str]:
        """If it hangs we hang, and qmaster's own timeout applies as before."""
        process, answer = self._process, list[str]()
        try:
            if process and process.stdin and process.stdout:
                _write(process.stdin, lines)
                while (line := _read(process.stdout)) is not None:
                    answer.append(line)
                    if is_last(line):
                        return answer
                    if line.startswith("ERROR"):
                        break
        except BrokenPipeError:
            pass
        if process:
            commands.kill_tree(process)
        raise Error(f"{self._path} failed: {answer[-1] if answer else 'it exited'}")
