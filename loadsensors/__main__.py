"""The `loadsensors` executable: the command line, and the programs behind the launchers."""

import os
import sys
from importlib import import_module

# The launchers and units ask for these by name, so that they never pay for importing click.
PROGRAMS = {
    "_sensor": "loadsensors.sensor.main",
    "_hook": "loadsensors.hooks.work",
    "_jsv": "loadsensors.hooks.jsv",
    "_withdraw": "loadsensors.qos.orders",
}


def main() -> None:
    program = PROGRAMS.get(sys.argv[1]) if len(sys.argv) > 1 else None
    if program:
        status = import_module(program).main(*sys.argv[2:])
        sys.stdout.flush()
        os._exit(status)  # Tidying up the interpreter would add 30 ms to each job's start.
    import_module("loadsensors.cli.main").main()


if __name__ == "__main__":
    main()
