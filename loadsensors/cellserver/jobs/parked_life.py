"""A parked job's life, by what each round sees of it. No I/O."""

from enum import Enum

from loadsensors.cellserver.jobs.unused_turns import LONGEST_TURN
from loadsensors.gridengine.qstat import Row

#: HELD by us, LIFTED and yet to claim its cells, or FORGOTTEN.
State = Enum("State", "HELD LIFTED FORGOTTEN")
Sight = Enum("Sight", "GONE ON_HOST UNHELD HELD HELD_IN_TURN TURN_UNUSED")

#: The next state, and whether to lift the hold. A sight that is not listed changes nothing.
#: A qrls that comes before the job is pending again is lost, so it is repeated.
LIFE: dict[State, dict[Sight, tuple[State, bool]]] = {
    State.HELD: {
        Sight.GONE: (State.FORGOTTEN, False),
        Sight.UNHELD: (State.LIFTED, False),
        Sight.HELD_IN_TURN: (State.HELD, True),
    },
    State.LIFTED: {
        Sight.GONE: (State.FORGOTTEN, False),
        Sight.TURN_UNUSED: (State.FORGOTTEN, False),
        Sight.HELD_IN_TURN: (State.LIFTED, True),
    },
}


def after(state: State, row: Row | None, turn_for: float | None) -> tuple[State, bool]:
    """`turn_for` is how long its cells have been free for it."""
    if not row:
        sight = Sight.GONE
    elif state is State.LIFTED and (turn_for or 0) > LONGEST_TURN:
        sight = Sight.TURN_UNUSED
    elif not row.is_pending:
        sight = Sight.ON_HOST
    elif "h" not in row.state:
        sight = Sight.UNHELD
    else:
        sight = Sight.HELD if turn_for is None else Sight.HELD_IN_TURN
    return LIFE[state].get(sight, (state, False))
