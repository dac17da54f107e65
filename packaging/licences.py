"""Prints the packages' copyright file: our licence, then each bundled library's."""

import sys
from importlib.metadata import Distribution
from pathlib import Path

#: Libraries whose licence is the comment at the top of a module.
IN_SOURCE = {"nvidia-ml-py": "pynvml.py"}


def licence(library: Distribution, info: Path) -> str:
    patterns = ("LICEN[CS]E*", "COPYING*", "NOTICE*")
    files = sorted(path for each in patterns for path in info.rglob(each) if path.is_file())
    if files:
        return "\n".join(path.read_text(encoding="utf-8") for path in files)
    if library.name not in IN_SOURCE:
        sys.exit(f"{library.name} comes with no licence file: find its terms before bundling it")
    return (info.parent / IN_SOURCE[library.name]).read_text(encoding="utf-8").partition("\n\n")[0]


def main(folder: Path, own: Path) -> None:
    print(f"loadsensors\n\n{own.read_text()}")
    for info in sorted(folder.glob("*.dist-info")):
        library = Distribution.at(info)
        if library.name != "loadsensors":
            print(f"\nBundled: {library.name} {library.version}\n\n{licence(library, info)}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
