import re
from pathlib import Path

from tests.released import surface

#: Changes that break nothing, each as a pattern for the released fact and what may replace it.
WIDENINGS = {
    r"requires \[.*": "requires []",
    r"requires 1$": "requires 0",
    r"^(command .* [A-Z]+)$": r"\1...",
    # No value ever matched these, so only the JSV could use them. Now qrsub can too.
    r"^(complex cells_(ids|set) STRING) ==": r"\1 !=",
}


def test_all_that_was_released_is_still_there():
    listings = Path(__file__).parent.glob("*/surface.txt")
    released = {fact for listing in listings for fact in listing.read_text().splitlines()}
    facts = set(surface.facts())
    lost = (
        each
        for each in released - facts
        if facts.isdisjoint(re.sub(old, new, each) for old, new in WIDENINGS.items())
    )
    assert released and sorted(lost) == []
