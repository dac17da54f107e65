"""An idle host calls qmaster once a minute. Each has its own second, to spread the calls."""

import zlib

from loadsensors.gridengine.hosts import short_name

EVERY = 60.0


def latest_turn(host: str, now: float) -> float:
    """The last moment, up to `now`, at which the host was to call."""
    own_second = zlib.crc32(short_name(host).encode()) / 2**32 * EVERY
    return now - (now - own_second) % EVERY
