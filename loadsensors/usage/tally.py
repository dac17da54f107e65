"""Adds up what jobs use of one probe's things, from sample to sample. No I/O."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from loadsensors.usage.store import Stock, Use

VERSION = 1
DAY = 86400
#: Across a longer gap between samples, as in a restart, the use is not known.
LONGEST_GAP = 5.0
#: A count that does not change is recorded again so often. So a dead host soon counts no more.
RECOUNT_EVERY = 6 * 3600.0
#: A host that has not counted for so long was down.
LONGEST_PAUSE = 300.0


@dataclass(frozen=True)
class Holding:
    """What a job has of one GPU or device, or its seats of one licence."""

    #: The job, with nothing measured yet.
    bare: Use
    key: str
    amount: float
    model: str = ""
    #: How much of `amount` is in use.
    used: float | None = None
    memory: int | None = None
    #: The whole GPU is at 0%.
    is_idle: bool = False
    is_shared: bool = False


class Running(Struct):
    use: Use
    #: By UUID, since when each has been at 0%.
    idle_since: dict[str, float] = {}
    #: How many GPUs it has to itself.
    whole_gpus: int = 0
    #: When its owner was told that it is idle.
    warned_at: float | None = None
    #: That mail said that it would be deleted.
    is_threatened: bool = False


class Tally(Struct):
    version: int = VERSION
    running: dict[str, Running] = {}
    #: Those that are not in the store yet.
    finished: list[Use] = []
    #: The latest few, whose records may linger.
    closed: list[str] = []
    has_delivered: bool = False
    #: The ids of the orders from the master that this host has carried out.
    obeyed: list[str] = []
    #: The latest of each resource and model, and those that are not in the store yet.
    stocks: dict[str, Stock] = {}
    new_stocks: list[Stock] = []
    counted_at: float = 0.0

    def observe(self, holdings: Iterable[Holding], now: float, gap: float = LONGEST_GAP) -> None:
        by_job: dict[str, list[Holding]] = {}
        for holding in holdings:
            by_job.setdefault(name_of(holding.bare), []).append(holding)
        for name, own in by_job.items():
            if name not in self.running and name not in self.closed:
                self.running[name] = Running(begun(own, now))
            if name in self.running:
                _advance(self.running[name], own, now, gap)

    def close(self, bare: Use, at: float) -> None:
        """`bare` is all that the job's record tells."""
        if (name := name_of(bare)) not in self.closed:
            use = self.running.pop(name, Running(bare)).use
            use.ended = at
            self.finished.append(use)
            self.closed = [*self.closed[-199:], name]

    def close_all_but(self, names: Collection[str]) -> None:
        """No epilog has told of these, so they end when they were last seen."""
        for name in self.running.keys() - names:
            self.finished.append(self.running.pop(name).use)
            self.closed = [*self.closed[-199:], name]

    def count(self, stocks: Sequence[Stock] | None, now: float, *, is_global: bool = False) -> None:
        """None says that the probe fails, so all that there was is out of service."""
        # For a global resource, another host may have gone on counting.
        if not is_global and now - self.counted_at > LONGEST_PAUSE:
            # A day at a time, since a report looks back only a day before its period.
            for at in range(int(max(self.counted_at, now - 400 * DAY)), int(now), DAY):
                self._record(map(all_out, self.stocks.values()), at, min(at + DAY, now))
        self.counted_at = now
        if stocks is None:
            stocks = list(map(all_out, self.stocks.values()))
        gone = [
            Stock(resource=old.resource, model=old.model, total=0) for old in self.stocks.values()
        ]
        news = []
        for key, stock in {_key(each): each for each in (*gone, *stocks)}.items():
            old = self.stocks.get(key)
            is_same = old and replace(old, at=0, until=0) == replace(stock, at=0, until=0)
            if not old or not is_same or (stock.total and now > old.until - LONGEST_PAUSE):
                news.append(stock)
        self._record(news, now, now + RECOUNT_EVERY)

    def _record(self, stocks: Iterable[Stock], at: float, until: float) -> None:
        dated = [replace(stock, at=at, until=until) for stock in stocks]
        self.new_stocks += dated
        self.stocks |= {_key(stock): stock for stock in dated}

    def idle_for(self, seconds: float) -> set[str]:
        """The UUIDs of the GPUs that a job has left idle for so long."""
        return {
            uuid
            for job in self.running.values()
            for uuid, since in job.idle_since.items()
            if job.use.ended - since >= seconds
        }


def name_of(use: Use) -> str:
    """One job may have seats of several of a probe's licences."""
    return f"{use.job}@{use.started:.3f}" + f"/{use.resource}" * (use.peak_seats is not None)


def _key(stock: Stock) -> str:
    return f"{stock.resource}/{stock.model}"


def all_out(stock: Stock) -> Stock:
    return Stock(
        resource=stock.resource, model=stock.model, total=stock.total, out_of_service=stock.total
    )


def begun(holdings: Sequence[Holding], now: float) -> Use:
    bare, models = holdings[0].bare, dict[str, float]()
    for holding in (each for each in holdings if each.model):
        models[holding.model] = models.get(holding.model, 0) + holding.amount
    started, amount = bare.started or now, sum(holding.amount for holding in holdings)
    return replace(bare, started=started, ended=started, amount=amount, models=models)


def _advance(job: Running, holdings: Sequence[Holding], now: float, longest_gap: float) -> None:
    use = job.use
    passed, use.ended = now - use.ended, now
    is_measured = 0 <= passed <= longest_gap
    job.whole_gpus = sum(not holding.is_shared for holding in holdings)
    earlier = job.idle_since if is_measured else {}
    job.idle_since = {each.key: earlier.get(each.key, now) for each in holdings if each.is_idle}
    for holding in holdings:
        if holding.used is not None and is_measured:
            use.measured += holding.amount * passed
            use.busy += holding.used * passed
        if use.peak_seats is not None:
            use.peak_seats = max(use.peak_seats, holding.used or 0)
    if None not in (sizes := [holding.memory for holding in holdings]):
        use.peak_memory = max(use.peak_memory or 0, sum(filter(None, sizes)))
