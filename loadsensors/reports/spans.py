"""The part of each use that lies in a report's period."""

from collections.abc import Iterable

from loadsensors.usage.store import Use

#: A use, the start and the end of that part, and the share of the use's amount that did work.
Span = tuple[Use, float, float, float | None]


def within(uses: Iterable[Use], since: float, until: float) -> list[Span]:
    spans = []
    for use in uses:  # This runs millions of times, and `max` and `min` would cost a call each.
        start = use.started if use.started > since else since
        end = use.ended if use.ended < until else until
        if start < end:
            spans.append((use, start, end, use.share_used))
    return spans
