"""The XML of qstat and qhost."""

import re
from xml.etree import ElementTree

from loadsensors.gridengine.objects import unexpected

# Grid Engine copies users' bytes into its XML, and one job must not hide all the others.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# What qmaster read back after a restart has its spool key for a tag: <JATASK:      42.>
_SPOOL_KEY = re.compile(r"<(/?)[A-Z_]+:[^<>]*>")


def parse(text: str, root: str) -> ElementTree.Element:
    mended = _SPOOL_KEY.sub(r"<\1element>", _FORBIDDEN.sub("?", text))
    try:
        element = ElementTree.fromstring(mended.strip())
    except ElementTree.ParseError as error:
        raise unexpected(f"XML ({error})", text) from None
    if element.tag != root:
        raise unexpected(f"<{root}>", f"<{element.tag}> {element.findtext('*/AN_text', '')}")
    return element
