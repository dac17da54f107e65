"""The file that tells a job, or the command of `cells run`, about its cells."""

from msgspec import Struct

VARIABLE = "LOADSENSORS_CELLS_FILE"
FORMAT = 1


class Given(Struct):
    lease: str
    #: Each cell's attributes.
    cells: dict[str, dict[str, str]]
    acquired: str


class CellsFile(Struct):
    format: int
    pools: dict[str, Given]
