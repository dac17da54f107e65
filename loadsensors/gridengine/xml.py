"""The XML of qstat and qhost, which is not always XML. One job must not hide all the others."""

import re
from collections.abc import Iterator
from datetime import datetime
from xml.etree import ElementTree

from loadsensors.gridengine.objects import unexpected

# Grid Engine copies users' bytes into its XML.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_STRAY_AMPERSAND = re.compile(r"&(?!(?:lt|gt|amp|quot|apos|#0*(?:9|10|13|[4-9]\d|3[2-9]));)")
# It names tags after whatever a list was called inside qmaster: <job ids>, <JATASK:      42.>
_NO_TAG = re.compile(
    r"""<(?![?!]|/?[A-Za-z_][\w.-]*(?:\s+[\w:.-]+=(?:"[^"<]*"|'[^'<]*'))*\s*/?>)(/?)[^<>]*?(/?)>""",
    re.ASCII,
)


def parse(text: str, root: str) -> ElementTree.Element:
    element = _element(text)
    if element.tag != root:
        raise unexpected(f"<{root}>", f"<{element.tag}> {element.findtext('*/AN_text', '')}")
    return element


def any_of(*tags: str) -> re.Pattern[str]:
    return re.compile(rf"<({'|'.join(tags)})>.*?</\1>", re.DOTALL)


def parts(text: str, root: str, wanted: re.Pattern[str]) -> Iterator[ElementTree.Element]:
    """Just the elements that `any_of` has named, in order. Anything may lie between them."""
    if f"<{root}" not in text[:300] or not text.rstrip().endswith(f"</{root}>"):
        parse(text, root)  # It says what came instead.
    return iter(_element(f"<all>{''.join(each[0] for each in wanted.finditer(text))}</all>"))


def _element(text: str) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(text.strip())
    except ElementTree.ParseError:
        repaired = _STRAY_AMPERSAND.sub("&amp;", _FORBIDDEN.sub("?", text.strip()))
    try:
        return ElementTree.fromstring(_NO_TAG.sub(r"<\1element\2>", repaired))
    except ElementTree.ParseError as error:
        raise unexpected(f"XML ({error})", text) from None


def moment(text: str | None) -> float:
    """Unix seconds, from any fork's way to print a time. Raises ValueError."""
    if text and "T" in text:
        seconds, _, fraction = text.partition(".")
        return datetime.fromisoformat(seconds).timestamp() + float(f"0.{fraction}0")
    return epoch_seconds(float(text or 0))


def epoch_seconds(count: float) -> float:
    """Univa counts in milliseconds, and Open Cluster Scheduler in microseconds."""
    return count / (1e6 if count > 1e14 else 1e3 if count > 1e11 else 1)
