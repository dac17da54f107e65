"""How a parallel job's slots are spread over hosts."""

import re

from loadsensors.errors import GridEngineError
from loadsensors.gridengine import client


def least_on_a_host(environment: str, slots: int) -> int | None:
    """None where qconf does not say, as on a mere submit host of Son of Grid Engine."""
    try:
        shown = client.call("qconf", "-sp", environment, timeout=20)
    except GridEngineError:
        return None
    if not (rule := re.search(r"^allocation_rule\s+(\S+)", shown, re.MULTILINE)):
        return None
    return slots if rule[1] == "$pe_slots" else int(rule[1]) if rule[1].isdecimal() else 1


def fits_empty_cluster(number: int, timeout: float = 20) -> bool | None:
    """None unless the job's owner or an operator asks."""
    done = client.run("qalter", "-w", "v", str(number), timeout=timeout)
    said = re.search(r"verification: (found|no suitable)", done.stdout + done.stderr)
    return said and said[1] == "found"
