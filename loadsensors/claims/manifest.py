"""What this host hands out, and what it fences.

The probes keep it up to date. So a job that asks for none of their things needs no driver, no
qmaster and no sound config. The launchers start Python for every job where the file exists.
"""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from loadsensors.claims import earlier_releases
from loadsensors.runtime import files
from loadsensors.runtime.device_nodes import Node, Span, spans

NAME, VERSION = "manifest.json", 1
#: After a failure to fence, the host offers nothing for so long.
PAUSE = 30.0


class ProbeEntry(Struct):
    consumables: tuple[str, ...]
    #: For a job that gets none.
    variables: dict[str, str]
    #: What such a job may not open. None without a fence.
    denied: list[Span] | None = None
    #: The file of its items that are out of service.
    health: str | None = None


class Manifest(Struct):
    version: int = VERSION
    probes: dict[str, ProbeEntry] = {}
    #: When the host last failed to fence a job, and why.
    fence_failure: tuple[float, str] | None = None

    @classmethod
    def read(cls, host_dir: Path) -> "Manifest":
        if manifest := files.read_record(host_dir / NAME, cls, VERSION):
            return manifest
        earlier = earlier_releases.manifest_entries(host_dir)
        return cls(
            probes={name: ProbeEntry((name,), blanks, denied) for name, blanks, denied in earlier}
        )

    @classmethod
    @contextmanager
    def editing(cls, host_dir: Path) -> Iterator["Manifest"]:
        with files.locked(files.make_folder(host_dir) / "manifest.lock"):
            yield (manifest := cls.read(host_dir))
            if manifest.probes:
                files.write_record(host_dir / NAME, manifest)
            else:
                (host_dir / NAME).unlink(missing_ok=True)
            earlier_releases.remove_manifest(host_dir)

    @classmethod
    def keep_only(cls, host_dir: Path, probes: Collection[str]) -> None:
        if any(name not in probes for name in cls.read(host_dir).probes):
            with cls.editing(host_dir) as manifest:
                manifest.probes = {n: entry for n, entry in manifest.probes.items() if n in probes}

    @property
    def consumables(self) -> set[str]:
        return {name for entry in self.probes.values() for name in entry.consumables}

    @property
    def fences(self) -> bool:
        return any(entry.denied is not None for entry in self.probes.values())

    def blanks(self) -> dict[str, str]:
        return {n: value for entry in self.probes.values() for n, value in entry.variables.items()}

    def denied(self, given: Iterable[Node] = ()) -> list[Span]:
        fenced = (span for entry in self.probes.values() for span in entry.denied or ())
        nodes = {
            Node(s.type, s.major, minor) for s in fenced for minor in range(s.first, s.last + 1)
        }
        return spans(nodes.difference(given))

    def recent_fence_failure(self) -> str | None:
        at, reason = self.fence_failure or (0, None)
        return reason if 0 <= time.time() - at < PAUSE else None
