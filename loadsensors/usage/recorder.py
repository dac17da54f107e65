"""Keeps a probe's tally, and takes it to the store. A failure here must not fail a sample.

One process of a host keeps the tally. A child writes to the store, which may hang.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from math import inf
from pathlib import Path
from time import monotonic

from loadsensors.errors import Error, describe
from loadsensors.gridengine import install
from loadsensors.runtime import files, logs
from loadsensors.runtime.errand import PolledErrand
from loadsensors.runtime.site import Site
from loadsensors.usage import store, tally
from loadsensors.usage.store import Shelf
from loadsensors.usage.tally import Tally

SAVE_EVERY, IDLE_SAVE_EVERY = 2.0, 60.0
RETRY_EVERY = 10.0
#: How often the store hears again of the jobs that are running.
REFRESH_EVERY = 60.0
#: While the store cannot be written, the oldest are dropped beyond this.
MOST_UNDELIVERED = 10_000


def tally_path(site: Site, probe: str) -> Path:
    return site.host_state_dir / f"{probe}-tally.json"


class Recorder:
    def __init__(self, shelf: Shelf, site: Site, folder: Path | None, keep: float) -> None:
        self._shelf, self._folder, self._keep = shelf, folder, keep
        self._path, self._lock = tally_path(site, shelf.probe), ExitStack()
        self.is_keeper, self._saved_at, self._delivered_at = False, -inf, -inf
        self._delivery = PolledErrand("usage", str)
        #: What the child has: how many finished jobs and stocks, and which running jobs.
        self._in_delivery = 0, 0, set[str]()
        self._delivered_running: set[str] | None = None
        self._own_problem: str | None = None
        self._stores_problem: str | None = None
        self.tally = Tally()

    @property
    def problem(self) -> str | None:
        problem = self._own_problem or self._stores_problem
        return problem and f"usage is not recorded: {problem}"

    def read(self) -> None:
        try:
            self.tally = files.read_record(self._path, Tally, tally.VERSION) or Tally()
        except (Error, OSError) as error:
            self._own_problem = describe(error)

    def take_over(self) -> bool:
        """Whether this process keeps the tally."""
        if self.is_keeper:
            return True
        with suppress(Error, OSError):  # Another process has it, or we are not root.
            lock = files.make_folder(self._path.parent) / f"{self._path.stem}.lock"
            self._lock.enter_context(files.locked(lock, busy="taken"))
            self.is_keeper = True
        self._own_problem = None
        self.read()
        if self.is_keeper and self._own_problem:
            logs.error("tally set aside", reason=self._own_problem)
            with suppress(OSError):
                self._path.replace(self._path.with_suffix(".unreadable"))
        return self.is_keeper

    @contextmanager
    def editing(self) -> Iterator[Tally]:
        """For the keeper. What fails in the block, or afterwards, becomes `problem`."""
        own, before = self.tally, self._news()
        try:
            yield own
            age = monotonic() - self._saved_at
            is_due = age > (SAVE_EVERY if own.running else IDLE_SAVE_EVERY)
            has_news = self._news() != before
            if self._deliver() or has_news or is_due or self._own_problem:
                files.make_folder(self._path.parent)
                files.write_record(self._path, own, durable=False)
                self._saved_at = monotonic()
            self._own_problem = None
        except (Error, OSError) as error:
            self._own_problem = describe(error)

    @property
    def is_saved(self) -> bool:
        return not self._own_problem

    def _news(self) -> object:
        own = self.tally
        warned = [job.warned_at for job in own.running.values()]
        return len(own.finished), len(own.new_stocks), own.obeyed, warned

    def _deliver(self) -> bool:
        """Whether that has changed the tally."""
        own, outcome = self.tally, self._delivery.poll()
        if outcome == "":
            finished, stocks, self._delivered_running = self._in_delivery
            del own.finished[:finished], own.new_stocks[:stocks]
            own.has_delivered, self._stores_problem, self._delivered_at = True, None, monotonic()
            return True
        if outcome:
            if not self._stores_problem:
                logs.warning("usage is not recorded", probe=self._shelf.probe, reason=str(outcome))
            self._stores_problem = str(outcome)
        is_stale = own.running and monotonic() - self._delivered_at > REFRESH_EVERY
        has_news = own.finished or own.new_stocks or own.running.keys() != self._delivered_running
        if (has_news or is_stale) and self._delivery.has_rested(
            RETRY_EVERY if self._stores_problem else 1
        ):
            del own.finished[:-MOST_UNDELIVERED], own.new_stocks[:-MOST_UNDELIVERED]
            self._in_delivery = len(own.finished), len(own.new_stocks), set(own.running)
            self._delivery.start(self._add_to_store)
        return False

    def _add_to_store(self) -> str:
        """Returns why it could not, or nothing."""
        own = self.tally
        try:
            if self._folder or own.finished or install.has_qmaster():
                running = [job.use for job in own.running.values()]
                folder = self._folder or store.default_folder()
                self._shelf.add(folder, own.finished, own.new_stocks, running, self._keep)
        except (Error, OSError) as error:
            return describe(error)
        return ""
