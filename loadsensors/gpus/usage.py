"""The store of what finished jobs have used: a folder for each host, with a file for each month."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from loadsensors.errors import Error
from loadsensors.gridengine import install
from loadsensors.runtime import files

VERSION = 1


class Use(Struct, kw_only=True):
    """One try of a job or task, on one host."""

    version: int = VERSION
    job: str
    owner: str
    host: str
    started: float
    ended: float
    #: A share counts as its fraction of one, and a MIG instance as one.
    gpus: float
    #: The GPU-seconds for which NVML told the utilisation, and those weighted by it.
    measured: float = 0.0
    busy: float = 0.0
    #: On all its GPUs together.
    peak_memory: int | None = None

    @property
    def gpu_seconds(self) -> float:
        return self.gpus * max(self.ended - self.started, 0)


class Total(Struct, kw_only=True):
    gpu_seconds: float
    #: As many as would have done the same work at 100%.
    used_seconds: float | None
    utilisation: float | None
    peak_memory: int | None


class _Versioned(Struct):
    version: int


def default_folder() -> Path:
    return install.required_common_dir() / "loadsensors-usage"


def total(uses: Sequence[Use]) -> Total:
    seconds = sum(use.gpu_seconds for use in uses)
    # A job's first moments alone on a shared GPU say nothing of the rest.
    known = [use for use in uses if use.measured > use.gpu_seconds / 2]
    known_seconds = sum(use.gpu_seconds for use in known)
    used = sum(use.gpu_seconds * use.busy / use.measured for use in known)
    peaks = [use.peak_memory for use in uses if use.peak_memory is not None]
    return Total(
        gpu_seconds=round(seconds, 1),
        used_seconds=round(used, 1) if known_seconds else None,
        utilisation=round(100 * used / known_seconds, 1) if known_seconds else None,
        peak_memory=max(peaks, default=None),
    )


def add(store: Path, host: str, uses: Iterable[Use], keep: float) -> None:
    """Only the host itself writes in its folder, so no lock is needed, on NFS either."""
    with files.as_owner_of(store):
        folder = files.make_folder(store / host)
        for use in uses:
            with (folder / f"{_month(use.ended)}.jsonl").open("ab") as file:
                os.fchmod(file.fileno(), 0o644)
                # The line break comes first too, in case a crash has cut the last line off.
                file.write(b"\n%s\n" % msgspec.json.encode(use))
                file.flush()
                os.fsync(file.fileno())
        for path in folder.glob("[0-9]*.jsonl"):
            if path.stem < _month(time.time() - keep):
                with suppress(FileNotFoundError):
                    path.unlink()


def read(store: Path, since: float, warn: Callable[[str], None]) -> list[Use]:
    """Those that ended since then. A host that crashes as it writes one writes it again."""
    paths = (path for path in store.glob("*/[0-9]*.jsonl") if path.stem >= _month(since))
    uses = (use for path in sorted(paths) for use in _read(path, warn) if use.ended >= since)
    distinct = {(use.host, use.job, use.started): use for use in uses}
    return sorted(distinct.values(), key=lambda use: use.ended)


def _read(path: Path, warn: Callable[[str], None]) -> Iterator[Use]:
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            if line and (found := msgspec.json.decode(line, type=_Versioned).version) > VERSION:
                raise Error(
                    f"{path} has format {found}, from a newer loadsensors; upgrade this one"
                )
            if line:
                yield msgspec.json.decode(line, type=Use)
        except (msgspec.DecodeError, UnicodeDecodeError):
            warn(f"{path}:{number} is damaged, and is left out")


def _month(moment: float) -> str:
    return time.strftime("%Y-%m", time.gmtime(max(moment, 0)))
