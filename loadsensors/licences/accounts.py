"""What a poll of a licence server adds to the usage store. No I/O."""

from collections import Counter
from collections.abc import Iterator

from loadsensors.licences.matching import Jobs, Tally
from loadsensors.readings import Per
from loadsensors.text import excerpt
from loadsensors.usage.store import Stock, Use
from loadsensors.usage.tally import Holding


def holdings(name: str, per: Per, tally: Tally, jobs: Jobs) -> Iterator[Holding]:
    for job, seats in jobs.booked([name], per).items():
        bare = Use(
            job=job.key,
            owner=job.owner,
            host=job.hosts[0],
            started=job.started,
            ended=job.started,
            amount=0,
            resource=name,
            project=job.project,
            queue=job.queue,
            peak_seats=0,
        )
        yield Holding(bare, name, seats, used=min(tally.taken[job], seats))


def stock(name: str, tally: Tally, jobs: Jobs) -> Stock:
    outsiders, beyond = Counter[str](), Counter[str]()
    for checkout in tally.strangers:
        (beyond if jobs.beside(checkout) else outsiders)[excerpt(checkout.user, 60)] += (
            checkout.seats
        )
    return Stock(
        resource=name,
        total=tally.supply.issued,
        outside=tally.outside,
        by_outsiders={**outsiders},
        beyond_requests={**beyond},
        is_exhausted=not tally.supply.free,
    )
