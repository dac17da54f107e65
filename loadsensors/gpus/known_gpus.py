"""The GPUs that a host has had. NVML does not list a GPU that failed while the host was down."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from loadsensors.gpus.devices import Device
from loadsensors.runtime import files

VERSION = 1


class _File(Struct):
    version: int
    uuids: list[str]


class KnownGpus:
    def __init__(self, path: Path) -> None:
        self._path = path

    def missing(self, devices: Sequence[Device]) -> list[str]:
        """Their UUIDs. A GPU that was replaced by another is not missing."""
        known, present = self._read(), _uuids(devices)
        return [uuid for uuid in known if uuid not in present] if len(present) < len(known) else []

    def remember(self, devices: Sequence[Device]) -> None:
        present = _uuids(devices)
        if all(present) and present != self._read() and not self.missing(devices):
            self._save(present)

    def forget(self, uuid: str) -> None:
        if uuid in (known := self._read()):
            self._save([other for other in known if other != uuid])

    def _read(self) -> list[str]:
        saved = files.read_record(self._path, _File, VERSION)
        return saved.uuids if saved else []

    def _save(self, uuids: list[str]) -> None:
        files.make_folder(self._path.parent)
        files.write_record(self._path, _File(VERSION, uuids))


def _uuids(devices: Sequence[Device]) -> list[str]:
    return [device.uuid or "" for device in devices if not device.profile]
