"""Resource quotas as any user sees them. Son of Grid Engine lists rules only on admin hosts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from loadsensors.gridengine import client, xml
from loadsensors.gridengine.requests import JobDetails


@dataclass(frozen=True)
class Limit:
    """One limit of a rule, for one user or host if the rule says `{*}`."""

    #: SET/RULE. A rule without a name has its number.
    rule: str
    resource: str
    most: str
    used: str
    #: Such as `users`, `hosts` or `xhosts`, each with its patterns.
    filters: Mapping[str, tuple[str, ...]]


def in_use(job: JobDetails) -> list[Limit]:
    """The limits on the job's owner. qquota leaves out a limit of which nothing is in use."""
    options = [*("-P", job.project) * bool(job.project), *("-pe", job.pe) * bool(job.pe)]
    return parse(client.call("qquota", "-u", job.owner, *options, "-xml", timeout=20))


def parse(text: str) -> list[Limit]:
    limits = []
    # Of Grid Engine's commands, only qquota puts its tags into a namespace.
    text = re.sub(r' xmlns="[^"]*"', "", text, count=1)
    for rule in xml.parse(text, "qquota_result").iter("qquota_rule") if text.strip() else ():
        tags = {part.tag for part in rule} - {"limit"}
        filters = {tag: tuple(part.text or "" for part in rule.iter(tag)) for tag in tags}
        for limit in rule.iter("limit"):
            amounts = limit.get("limit", ""), limit.get("value", "0")
            limits.append(Limit(rule.get("name", ""), limit.get("resource", ""), *amounts, filters))
    return limits


def named_in(message: str) -> tuple[str, str] | None:
    """The rule that a message of the scheduler names, and the host, if the limit is for one."""
    if not (found := re.search(r'exceeds limit "([^"]*)" in rule "([^"]*)"', message)):
        return None
    # USER/PROJECT/PE/QUEUE/HOST/
    return found[2], "".join(found[1].split("/")[4:5])
