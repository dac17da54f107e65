"""A job that is being submitted, as its claimers may check and change it."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from loadsensors.errors import Refused
from loadsensors.gridengine import jsv
from loadsensors.gridengine.jsv import Answer, Params


class Submission:
    def __init__(
        self,
        params: Params,
        variables: Mapping[str, str] | None = None,
        pools: Collection[str] = (),
        has_turns: bool = False,
    ) -> None:
        self._params, self.inherited = params, variables or {}
        self._lists = {at: jsv.parse_list(params[at]) for at in jsv.HARD_LISTS if at in params}
        #: Its hard `-l` lists, to be changed in place. A bare `-l gpu` has the value None.
        self.lists = list(self._lists.values())
        self.for_master, self.for_slaves = map(self._lists.get, ("master_l_hard", "slave_l_hard"))
        self.soft = jsv.parse_list(",".join(params.get(at, "") for at in jsv.SOFT_LISTS))
        self.owner = params.get("USER", "")
        self.is_array = params.get("t_min") != params.get("t_max")
        #: Those to set, and with None those to drop.
        self.variables: dict[str, str | None] = {}
        #: The pools that setup has told Grid Engine of.
        self.pools = pools
        #: Setup has defined the complexes by which a pool's jobs take turns.
        self.has_turns = has_turns
        self._warns = False

    @property
    def number(self) -> int:
        return self._whole("JOB_ID", 0)

    @property
    def tasks(self) -> int:
        first, last, step = (self._whole(f"t_{part}", 1) for part in ("min", "max", "step"))
        return len(range(first, last + 1, step or 1))

    @property
    def reservation(self) -> int:
        """The advance reservation that it runs in, or 0."""
        return self._whole("ar", 0)

    @property
    def queues(self) -> tuple[str, ...]:
        """From `qsub -q`."""
        written = self._params.get("global_q_hard") or self._params.get("q_hard", "")
        return tuple(filter(None, written.split(",")))

    @property
    def slots(self) -> int:
        """The fewest that it can run with."""
        return self._whole("pe_min", 1)

    def amount(self, name: str) -> float:
        with suppress(ValueError):
            return float(self.requests.get(name, "0") or 1)
        return 0

    def warn_if_unsuitable(self) -> None:
        """A JSV's own words reach the user only with a rejection, so Grid Engine has to speak."""
        self._warns = self._params.get("w", "n") == "n"

    def _whole(self, name: str, default: int) -> int:
        text = self._params.get(name, "")
        return int(text) if text.isdecimal() and len(text) < 11 else default

    @property
    def requests(self) -> dict[str, str | None]:
        """All its hard requests."""
        return {name: text for own in self.lists for name, text in own.items()}

    def answer(self) -> Answer:
        params, lists = self._params, self._lists.items()
        changed = {
            at: jsv.format_list(own) for at, own in lists if own != jsv.parse_list(params[at])
        }
        if any("\n" in params[at] + changed[at] for at in changed):
            raise Refused('its -l list has a line break, or its text a line "PARAM l_hard"')
        lines = [
            f"ENV DEL {name}" if value is None else jsv.on_one_line(f"ENV ADD {name} {value}")
            for name, value in self.variables.items()
            if value is not None or name in self.inherited
        ]
        for line in (*changed.values(), *lines):
            if len(line.encode(errors="surrogateescape")) > jsv.LONGEST_LINE:
                raise Refused(f"the job's requests or ids are over {jsv.LONGEST_LINE} bytes")
        changed |= {"w": "w"} if self._warns else {}
        return Answer("CORRECT", "", changed, lines) if changed or lines else Answer()
