"""Users and their Unix groups."""

import grp
import os
import pwd
import time
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache

#: A directory server can be slow, so its answer is used for so many seconds.
REMEMBER_FOR = 10


def is_listed(user: str, entries: Collection[str]) -> bool:
    """An entry is a user's name, or `@` and a group's."""
    period = time.monotonic() // REMEMBER_FOR
    groups = (entry[1:] for entry in entries if entry.startswith("@"))
    return user in entries or any(_is_member(user, group, period) for group in groups)


@lru_cache(4096)
def _is_member(user: str, group: str, _period: float) -> bool:
    with suppress(KeyError, ValueError):
        return grp.getgrnam(group).gr_gid in os.getgrouplist(user, pwd.getpwnam(user).pw_gid)
    return False
