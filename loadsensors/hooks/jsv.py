"""The server JSV: qmaster's conversation, with the site's own JSV asked first."""

import subprocess
from contextlib import suppress
from pathlib import Path

from loadsensors.claims import Claimer, Needs, Submission
from loadsensors.config.follower import ConfigFollower
from loadsensors.config.load import broken
from loadsensors.errors import Busy, Error, NotFound, Refused, describe
from loadsensors.gridengine import jsv
from loadsensors.gridengine.jsv import Answer
from loadsensors.hooks.jsv_pipe import QmasterPipe
from loadsensors.hooks.site_jsv import SiteJsv
from loadsensors.runtime import logs

QUIT_STATUS = 75


def main(config_path: str, site_jsv: str, pools: str, stderr: str = "", turns: str = "") -> int:
    """`stderr` is the descriptor of qmaster's own, for the site's JSV. A line there rejects."""
    logs.configure("info", "syslog")
    qmaster, ours = QmasterPipe(), _Ours(Path(config_path), pools.split(), bool(turns))
    theirs = SiteJsv(site_jsv, int(stderr or subprocess.DEVNULL))
    with suppress(EOFError):
        while (command := qmaster.command()) != "QUIT":
            try:
                if command == "START":
                    greeting = dict.fromkeys([jsv.SEND_VARIABLES, *theirs.start()])
                    job = jsv.statements(qmaster.job(greeting))
                    qmaster.say(_judge(job, theirs, ours).lines())
            except Error as error:
                qmaster.say(Answer("REJECT", str(error)).lines())
    theirs.quit()
    return QUIT_STATUS


def _judge(job: list[str], theirs: SiteJsv, ours: "_Ours") -> Answer:
    first, params = theirs.verify(job), jsv.parse_job(job)
    if first.is_rejection:
        return first
    params |= first.params if first.state == "CORRECT" else {}
    return first.then(ours.verify(params, jsv.variables(job)))


class _Ours:
    """Follows the config, and keeps the last good of each part."""

    def __init__(self, path: Path, pools: list[str], has_turns: bool) -> None:
        self._path, self._pools, self._has_turns = path, pools, has_turns
        self._config = broken(path, "it has not been read")
        self._claimers: list[Claimer] = []
        self._follower = ConfigFollower(path)
        self._follower.read()
        #: None until the first job.
        self._has_pools: bool | None = None

    def verify(self, params: jsv.Params, variables: dict[str, str]) -> Answer:
        submission = Submission(params, variables, self._pools, self._has_turns)
        self._follow_config(with_pools=False)
        pools = {*self._pools, *self._config.pool_names()}
        asked = (name for each in (submission.soft, *submission.lists) for name in each)
        if any(name.startswith(tuple(pools)) for name in asked):
            self._follow_config(with_pools=True)
        try:
            for claimer in self._claimers:
                _submit(claimer, submission)
            return submission.answer()
        except (Refused, NotFound) as error:
            return Answer("REJECT", str(error))
        except Busy as error:
            return Answer("REJECT_WAIT", str(error))
        except Exception as error:
            return Answer("REJECT_WAIT", f"loadsensors cannot check this job: {describe(error)}")

    def _follow_config(self, *, with_pools: bool) -> None:
        follower = self._follower
        if (
            not follower.has_changed()
            and self._has_pools is not None
            and self._has_pools >= with_pools
        ):
            return
        self._has_pools = with_pools
        try:
            follower.load(with_pools)
        except Exception as error:  # A JSV that exits rejects every job.
            follower.error = describe(error)
        if follower.config and not follower.error:
            self._config = follower.config
        else:
            logs.error("config refused", reason=follower.error)
            earlier, self._config = self._config, broken(self._path, str(follower.error))
            self._config.fall_back_on(earlier)
        self._claimers = self._config.claimers()


def _submit(claimer: Claimer, submission: Submission) -> None:
    """A claimer's bug turns away only the jobs that ask for what it gives."""
    try:
        claimer.submit(submission)
    except Error:
        raise
    except Exception:
        logs.error("JSV failed", exc_info=True)
        gives = (claimer.needs() or Needs()).gives
        if any(name.startswith(gives) for name in submission.requests):
            raise
