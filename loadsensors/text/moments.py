"""A moment, as it stands in a message."""

import time
from datetime import datetime

#: In the year 9999, where dates end. A job's `h_rt` can reach further.
LATEST = 253_400_000_000


def when(seconds: float) -> str:
    """With its date, unless that is today."""
    moment = datetime.fromtimestamp(min(seconds, LATEST)).astimezone()
    is_today = moment.date() == datetime.now(moment.tzinfo).date()
    return moment.strftime("%H:%M %Z" if is_today else "%Y-%m-%d %H:%M %Z")


def zones() -> dict[str, int]:
    """The names that `when` gives to zones in summer and winter, with their offsets in seconds."""
    seasons = (time.localtime(time.time() + days * 86400) for days in (90, 180, 270, 0))
    return {season.tm_zone: season.tm_gmtoff for season in seasons}
