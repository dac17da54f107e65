"""Mail to a job's owner, through the cell's own mailer."""

import re
import subprocess
from contextlib import suppress

from loadsensors.errors import CommandError, Error, GridEngineError
from loadsensors.gridengine import install
from loadsensors.gridengine.cluster import Cluster
from loadsensors.gridengine.hosts import same_host
from loadsensors.gridengine.wire import GLOBAL
from loadsensors.runtime import commands

#: Son of Grid Engine tells only admin hosts its configuration, so setup notes the mailers here.
NOTES = "loadsensors.mailer.v1"
TIMEOUT = 10.0


def mailers(cluster: Cluster) -> dict[str, str]:
    """Of `global`, and of each host that has its own."""
    return {at: own["mailer"] for at, own in cluster.configurations.items() if "mailer" in own}


def send(host: str, owner: str, mail_list: str, subject: str, text: str) -> None:
    """As the owner, since the job's `-M` list is the owner's text."""
    addresses = [each for each in mail_list.split(",") if re.fullmatch(r"\w[\w.+@-]*", each)]
    mailer, quiet = _mailer_of(host), subprocess.DEVNULL
    statuses = []
    for address in addresses or [owner]:
        argv = [mailer, "-s", subject, address]
        process = commands.start(
            argv, user=owner, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet
        )
        with suppress(subprocess.TimeoutExpired):
            process.communicate(text.encode(), TIMEOUT)
        commands.kill_tree(process)
        statuses.append(process.returncode)
    if 0 not in statuses:
        raise CommandError(f"the mailer {mailer} has failed, with status {statuses[0]}")


def _mailer_of(host: str) -> str:
    try:
        known = mailers(Cluster())
    except GridEngineError:
        notes = (install.required_common_dir() / NOTES).read_text().split()
        known = dict(note.partition("=")[::2] for note in notes)
    own = (mailer for at, mailer in known.items() if same_host(at, host))
    if not (mailer := next(own, known.get(GLOBAL))):
        raise Error("the cell has no mailer")
    return mailer
