"""What is handed out on this host, for hooks that have no config to ask.

The launchers look for the folder. It has a file for each consumable, with the environment of a
job that gets none.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from loadsensors.claims import records
from loadsensors.runtime import files

FOLDER = f"{records.FOLDER}/present"


def mark(host_dir: Path, name: str, variables: Iterable[str]) -> None:
    path, blanks = host_dir / FOLDER / name, "".join(f"{each}=\n" for each in variables).encode()
    with suppress(PermissionError):
        if not path.exists() or path.read_bytes() != blanks:
            files.write_whole(files.make_folder(path.parent) / name, blanks, durable=False)


def is_marked(host_dir: Path, name: str) -> bool:
    return (host_dir / FOLDER / name).exists()


def marked(host_dir: Path) -> dict[str, list[str]]:
    """Each consumable with its variables."""
    paths = (host_dir / FOLDER).glob("[!.]*")
    return {path.name: path.read_text().replace("=", "").split() for path in paths}


def unmark(host_dir: Path, names: Iterable[str]) -> None:
    for name in names:
        (host_dir / FOLDER / name).unlink(missing_ok=True)
        with suppress(OSError):  # Unless it has others.
            (host_dir / FOLDER).rmdir()
