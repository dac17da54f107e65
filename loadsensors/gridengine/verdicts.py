"""What Grid Engine itself says about a waiting job."""

from dataclasses import dataclass

from loadsensors.gridengine import client, xml

_MESSAGES = xml.any_of("SME_message_list")


@dataclass(frozen=True)
class Verdict:
    #: From `qalter -w p`, which only the job's owner and operators may run. None for others.
    #: It knows quotas and advance reservations, but not what other jobs reserve with `-R y`.
    is_suitable: bool | None = None
    objections: tuple[str, ...] = ()
    #: From the scheduler's last run, if `schedd_job_info` is on. A parallel job can get
    #: messages that belong to another job.
    messages: tuple[str, ...] = ()

    @property
    def reasons(self) -> tuple[str, ...]:
        """From the better source that this user has."""
        return self.messages if self.is_suitable is None else self.objections

    @property
    def blames_a_reservation(self) -> bool:
        return any("due to a reservation" in each for each in (*self.objections, *self.messages))


def of_job(number: int) -> Verdict:
    done = client.run("qalter", "-w", "p", str(number), timeout=20)
    details = client.call("qstat", "-j", str(number), "-xml", timeout=20)
    return parse(number, done.stdout + done.stderr, details)


def parse(number: int, verification: str, details: str) -> Verdict:
    prefix, is_suitable = f"Job {number} ", None
    if "verification: found" in verification or "verification: no suitable" in verification:
        is_suitable = "verification: found" in verification
    lines = verification.splitlines() if is_suitable is False else ()
    objections = tuple(line.removeprefix(prefix) for line in lines if line.startswith(prefix))
    has_ended = "<unknown_jobs" in details[:300]
    lists = () if has_ended else xml.parts(details, "detailed_job_info", _MESSAGES)
    messages = tuple(each.text or "" for part in lists for each in part.iter("MES_message"))
    return Verdict(is_suitable, objections, messages)
