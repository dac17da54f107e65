"""A moment, as it stands in a message."""

from datetime import datetime


def when(seconds: float) -> str:
    """With its date, unless that is today."""
    moment = datetime.fromtimestamp(seconds).astimezone()
    is_today = moment.date() == datetime.now(moment.tzinfo).date()
    return moment.strftime("%H:%M %Z" if is_today else "%Y-%m-%d %H:%M %Z")
