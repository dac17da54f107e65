"""Other people's text: how we decode it, and how we quote it in a message."""

import re
from collections.abc import Iterable


def decode(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="replace")


def as_plain_text(text: str) -> str:
    """Without colour codes and no-break spaces, which a wrapper or a copied web page adds."""
    return re.sub(r"\x1b\[[0-9;]*[mK]", "", text).replace("\xa0", " ").replace("\u202f", " ")


def printable(text: str) -> str:
    """One line with nothing that a terminal or a log would act on."""
    return "".join(char if char.isprintable() else " " for char in text)


def excerpt(text: str, limit: int = 200) -> str:
    """The start of `text` as one short line."""
    line = " ".join(printable(text.strip()[: limit * 4]).split())
    return line if len(line) <= limit else line[: limit - 3] + "..."


def nearest(word: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    from difflib import get_close_matches

    by_folded = {name.lower(): name for name in known}
    near = get_close_matches(word[:100].lower(), by_folded, 1, likeness)
    return by_folded[near[0]] if near else None


def suggest(word: str, known: Iterable[str]) -> str:
    """A clause that names the nearest known word, or nothing if none is near."""
    return f' (did you mean "{near}"?)' if (near := nearest(word, known)) else ""


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
