"""What setup replaced. It is on disk before anything changes."""

from pathlib import Path

from msgspec import Struct

from loadsensors import files
from loadsensors.admin.settings import Setting
from loadsensors.errors import GridEngineError
from loadsensors.gridengine import install

VERSION = 1


class Record(Struct):
    step: str
    setting: Setting
    before: str | None
    after: str | None


class _File(Struct):
    version: int
    records: list[Record]


def journal_path() -> Path:
    common = install.common_dir()
    if not common or not common.is_dir():
        raise GridEngineError("cannot find the cell: set SGE_ROOT, or source its settings.sh")
    return common / "loadsensors.setup.json"


class Journal:
    def __init__(self) -> None:
        self.path = journal_path()
        saved = files.read_record(self.path, _File, VERSION)
        self.records = {record.setting: record for record in (saved.records if saved else ())}

    def save(self) -> None:
        if self.records:
            files.write_record(self.path, _File(VERSION, list(self.records.values())))
        else:
            self.path.unlink(missing_ok=True)
