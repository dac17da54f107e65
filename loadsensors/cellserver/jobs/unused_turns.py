"""Jobs that leave their turn unused wait for something else, such as a slot. No I/O.

They then stand back: they keep their turn only while nobody else wants the cells. That goes by
kinds of job, or each job of a long backlog would keep cells idle in its turn.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

#: How long a job may leave its free cells unused.
LONGEST_TURN = 30.0
#: How long the scheduler may take, on average, to start a task whose turn has come.
TIME_TO_START = 10.0
#: A kind that stands back, and has had no turn for so long, gets its own place again.
REST = 60.0


@dataclass
class _Kind:
    last_turn_at: float
    unused: float = 0.0
    stands_back: bool = False


class UnusedTurns:
    def __init__(self) -> None:
        self._kinds: dict[Hashable, _Kind] = {}
        self._in_turn: Mapping[Hashable, int] = {}

    def stands_back(self, kind: Hashable) -> bool:
        return kind in self._kinds and self._kinds[kind].stands_back

    def started(self, kind: Hashable) -> None:
        """One start does not excuse many idle turns, as those of an array under a quota."""
        if own := self._kinds.get(kind):
            turns = self._in_turn.get(kind, 1)
            own.unused = max(own.unused - TIME_TO_START / turns, 0) if turns > 1 else 0

    def follow(
        self,
        waiting: Mapping[Hashable, bool],
        in_turn: Mapping[Hashable, int],
        longest_reserved: float,
        now: float,
    ) -> None:
        """`waiting` says of each kind whether it has `-R y`, and so may keep its cells longer.
        `in_turn` says how many of its tasks could start."""
        self._kinds = {kind: self._kinds.get(kind) or _Kind(now) for kind in waiting}
        # With a fixed rest, a few kinds that never start would use up all the time between them.
        rest = REST * sum(own.unused > 0 for own in self._kinds.values())
        for kind, own in self._kinds.items():
            if kind in in_turn:
                own.unused += now - own.last_turn_at if kind in self._in_turn else 0
                own.last_turn_at = now
                own.stands_back |= own.unused > (
                    longest_reserved if waiting[kind] else LONGEST_TURN
                )
            elif own.stands_back and now - own.last_turn_at > max(rest, REST):
                self._kinds[kind] = _Kind(now)
        self._in_turn = in_turn
