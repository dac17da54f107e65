import glob
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from loadsensors.claims import Inventory, Item, device_nodes
from loadsensors.options import Doc, Hosts, OptionError


class Devices(Inventory, kind="devices", interval="1s"):
    """Device nodes, or plain named slots, of which each job gets its own."""

    service_imports = ()

    paths: Annotated[Path | None, Doc("A glob. Each file is one, and its name is its id.")] = None
    ids: Annotated[Hosts | None, Doc("In place of `paths`: ids and ranges, as in p[1-4].")] = None
    export: Annotated[str | None, Doc("A variable for the job's ids, joined by commas.")] = None

    def check(self) -> None:
        super().check()
        if bool(self.paths) == bool(self.ids):
            raise OptionError("ids", "give either `paths` or `ids`")
        if odd := [id for id in self.ids or () if re.fullmatch(r"\d+-\d+|@.*", id)]:
            raise OptionError("ids", f'"{odd[0]}" would be one id; a range is "[0-3]", in quotes')
        if self.fence and self.ids:
            raise OptionError("fence", "needs `paths`, to know which device nodes to deny")
        if self.export and not re.fullmatch(r"[A-Za-z_]\w*", self.export, re.ASCII):
            raise OptionError("export", "expected the name of a variable, without a $")

    @property
    def signs(self) -> tuple[str, ...]:
        """In the few characters that can stand in a prolog's arguments."""
        return (re.sub(r"\[.*?\]|[^\w/.*?-]", "?", str(self.paths)),) if self.fence else ()

    @property
    def has_own_keys(self) -> bool:
        return bool(self.paths)

    def items(self) -> list[Item]:
        if self.ids:
            return [Item(id) for id in self.ids]
        # A link that udev has left behind leads nowhere.
        found = filter(os.path.exists, glob.glob(str(self.paths)))
        return list(map(self._item, sorted(found, key=lambda path: (len(path), path))))

    def variables(self, given: Sequence[Item]) -> dict[str, str]:
        return {self.export: ",".join(item.id for item in given)} if self.export else {}

    def named_in(self, environment: Mapping[str, str], items: Sequence[Item]) -> list[Item]:
        ids, own = (
            environment.get(self.export or "", "").split(","),
            super().named_in(environment, items),
        )
        return [item for item in items if item in own or item.id in ids]

    def _item(self, path: str) -> Item:
        """The id has the folders that a pattern stands for, as in /dev/bus/usb/*/*."""
        fixed = os.path.dirname(re.split(r"[*?[]", str(self.paths))[0])
        id, real = os.path.relpath(path, fixed), os.path.realpath(path)
        return Item(id, key=path, alias=real, nodes=device_nodes(path))
