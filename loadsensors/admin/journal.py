"""What setup replaced. It is on disk before anything changes."""

from pathlib import Path

from msgspec import Struct

from loadsensors.admin.settings import Setting
from loadsensors.gridengine import install
from loadsensors.runtime import files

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
    return install.required_common_dir() / "loadsensors.setup.json"


class Journal:
    def __init__(self) -> None:
        self.path = journal_path()
        saved = files.read_record(self.path, _File, VERSION)
        self.records = {record.setting: record for record in (saved.records if saved else ())}

    def save(self) -> None:
        if self.records:
            with files.as_owner_of(self.path.parent):
                files.write_record(self.path, _File(VERSION, list(self.records.values())))
        else:
            files.remove_as_owner(self.path)
