"""The options that qstat and its kin take from files such as `sge_qstat` and `~/.sge_qstat`.

No flag turns these files off. But an option on the command line replaces the same one in a file.
"""

import os
import pwd
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from loadsensors.errors import GridEngineError
from loadsensors.gridengine import install
from loadsensors.text import decode

_FILTERS = dict.fromkeys(("-q", "-l", "-U", "-pe"), ",")
#: A comma is an empty list, which filters nothing. `-q '*'` would hide each waiting job that no
#: queue can run now, such as a job that waits for its turn on cells.
NEUTRAL = {
    "qstat": {"-u": "*", **_FILTERS, "-g": ","},
    # Of the forks that we have run, only Open Cluster Scheduler has files for these two.
    "qselect": _FILTERS,
    "qhost": {"-h": ",", "-l": ","},
}
#: These hide jobs or queues, and have no neutral value.
HIDING = {"qstat": ("-qs", "-j", "-help"), "qselect": ("-qs", "-help"), "qhost": ("-help",)}
#: With these, qstat lists a parallel job in several rows.
SPLITTING = ("-f", "-F", "-explain", "-t")


class BadDefault(GridEngineError):
    def __init__(self, problem: str, cure: str) -> None:
        super().__init__(problem, cure)
        self.problem, self.cure = problem, cure

    def __str__(self) -> str:
        return f"{self.problem}: {self.cure}"


def of(program: str) -> dict[str, Path]:
    """Each option that `program` would take from a file, and that file."""
    found: dict[str, Path] = {}
    for path in _files(program) if program in NEUTRAL else ():
        with suppress(OSError):
            lines = decode(path.read_bytes()).split("\n") if path.is_file() else []
            words = (word for line in lines if not line.startswith("#") for word in line.split())
            found |= {word: path for word in words if word.startswith("-")}
    return found


def undoing(program: str, arguments: Sequence[str]) -> list[str]:
    """What to add to `arguments`, so that the files hide nothing."""
    others = {option: path for option, path in of(program).items() if option not in arguments}
    if "-j" in arguments:  # The details of a job do not depend on its queue.
        return ["-u", "*"] if "-u" in others else []
    for option in (option for option in HIDING.get(program, ()) if option in others):
        raise BadDefault(
            f"{others[option]} has {option}, which hides part of {program}'s answer from us",
            f"remove {option} there; a shell alias can add it for people",
        )
    pairs = NEUTRAL.get(program, {}).items()
    return [word for option, value in pairs if option in others for word in (option, value)]


def blamed(program: str, complaint: str) -> BadDefault | None:
    """The error, if `program` has refused an option that is in a file."""
    last_line = complaint.strip().rpartition("\n")[2]  # It follows the whole usage.
    for option, path in of(program).items():
        if f'invalid option argument "{option}"' in last_line:
            return BadDefault(f"{path} has {option}, which {program} refuses", "correct that file")
    return None


def _files(program: str) -> list[Path]:
    common = install.common_dir()
    paths = [common / f"sge_{program}"] if common else []
    with suppress(KeyError):  # Grid Engine ignores $HOME.
        paths.append(Path(pwd.getpwuid(os.geteuid()).pw_dir, f".sge_{program}"))
    return paths
