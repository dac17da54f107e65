"""`loadsensors cells ...`."""

import click

from loadsensors.cli.lazy import LazyGroup

_MODULES = {
    "list": "listing",
    **dict.fromkeys(("offers", "reserve", "renew", "transfer"), "leases"),
    "release": "release",
    "run": "run",
    **dict.fromkeys(("qsub", "why"), "jobs"),
    **dict.fromkeys(("drain", "resume"), "drains"),
    "history": "history",
    "token": "tokens",
    "serve": "serve",
}


@click.group(cls=LazyGroup, modules={name: f"{__name__}.{own}" for name, own in _MODULES.items()})
def cells() -> None:
    """Request, watch and free shared hardware cells."""
