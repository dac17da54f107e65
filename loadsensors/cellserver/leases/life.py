"""A lease's life. An event that a phase does not list changes nothing. No I/O."""

from enum import Enum

from loadsensors.cells.model import Lease

#: WAITING is reserved for a job that has not started. A job's own lease began with its prolog,
#: and a reserved one before. A LOST job is gone without its epilog, and its processes may not be.
#: A LENT lease goes back to its owner after the job, and does not expire meanwhile.
Phase = Enum(
    "Phase", "HARDWARE HELD WAITING OWN RESERVED LENT OWN_LOST RESERVED_LOST LENT_LOST ENDED"
)


class Event(Enum):
    """The value stands in the history of a lease that it ends."""

    EXPIRED = "expired"
    OVER_TERM = "over limits.term"
    SUBMITTED = "submitted"
    CLAIMED = "claimed"
    BORROWED = "lent to a job"
    REQUEUED = "requeued"
    FINISHED = "finished"
    #: qstat does not list the job, or shows it pending, or another try of it has started.
    JOB_GONE = "job deleted"
    NOT_RUNNING = "not running"
    NO_SURVIVORS = "job vanished"


_OWN_EPILOG = {Event.REQUEUED: Phase.ENDED, Event.FINISHED: Phase.ENDED}
_RESERVED_EPILOG = {Event.REQUEUED: Phase.WAITING, Event.FINISHED: Phase.ENDED}
_LENT_EPILOG = {Event.REQUEUED: Phase.HELD, Event.FINISHED: Phase.HELD}
_ABSENCE = Event.JOB_GONE, Event.NOT_RUNNING

#: Its owner or a manager can also release a lease, in any phase but HARDWARE.
LIFE: dict[Phase, dict[Event, Phase]] = {
    Phase.HARDWARE: {},
    Phase.HELD: {
        Event.EXPIRED: Phase.ENDED,
        Event.SUBMITTED: Phase.WAITING,
        Event.CLAIMED: Phase.RESERVED,
        Event.BORROWED: Phase.LENT,
    },
    Phase.WAITING: {
        Event.CLAIMED: Phase.RESERVED,
        Event.JOB_GONE: Phase.ENDED,
        Event.OVER_TERM: Phase.ENDED,
    },
    Phase.OWN: _OWN_EPILOG | dict.fromkeys(_ABSENCE, Phase.OWN_LOST),
    Phase.RESERVED: _RESERVED_EPILOG | dict.fromkeys(_ABSENCE, Phase.RESERVED_LOST),
    Phase.LENT: _LENT_EPILOG | dict.fromkeys(_ABSENCE, Phase.LENT_LOST),
    Phase.OWN_LOST: _OWN_EPILOG | {Event.NO_SURVIVORS: Phase.ENDED},
    Phase.RESERVED_LOST: _RESERVED_EPILOG | {Event.NO_SURVIVORS: Phase.WAITING},
    Phase.LENT_LOST: _LENT_EPILOG | {Event.NO_SURVIVORS: Phase.HELD},
}


def phase(lease: Lease) -> Phase:
    if lease.state != "held":  # The site's `acquire` or `release` runs.
        return Phase.HARDWARE
    if not (run := lease.run):
        return Phase.WAITING if lease.job else Phase.HELD
    if run.borrowed:
        return Phase.LENT_LOST if run.lost else Phase.LENT
    if run.reserved:
        return Phase.RESERVED_LOST if run.lost else Phase.RESERVED
    return Phase.OWN_LOST if run.lost else Phase.OWN


def after(lease: Lease, event: Event) -> Phase | None:
    return LIFE[phase(lease)].get(event)
