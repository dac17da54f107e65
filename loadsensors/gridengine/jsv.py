"""A job as a JSV sees it, and a JSV's answer. No I/O."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from loadsensors.text import excerpt

Params = Mapping[str, str]

#: Open Cluster Scheduler has the last three.
HARD_LISTS = ("l_hard", "global_l_hard", "master_l_hard", "slave_l_hard")
SOFT_LISTS = tuple(name.replace("hard", "soft") for name in HARD_LISTS)
#: In bytes. qmaster reads each of our lines into a buffer of 10,000, without a check.
LONGEST_LINE = 8000
SEND_VARIABLES = "SEND ENV"


@dataclass
class Answer:
    state: str = "ACCEPT"
    message: str = ""
    params: dict[str, str] = field(default_factory=dict)
    #: ENV and LOG lines.
    others: list[str] = field(default_factory=list)

    @property
    def is_rejection(self) -> bool:
        return self.state.startswith("REJECT")

    def then(self, later: "Answer") -> "Answer":
        """Changes count only with CORRECT, so ones that came with ACCEPT must not start to."""
        if later.state == "ACCEPT":
            return self
        if later.is_rejection or self.state != "CORRECT":
            logged = [line for line in self.others if line.startswith("LOG")]
            return Answer(later.state, later.message, later.params, logged + later.others)
        return Answer(
            "CORRECT", self.message, self.params | later.params, self.others + later.others
        )

    def lines(self) -> list[str]:
        params = [f"PARAM {name} {value}".rstrip(" ") for name, value in self.params.items()]
        result = f"RESULT STATE {self.state} {excerpt(self.message, 900)}".rstrip()
        return [*params, *self.others, result]


def statements(job: str) -> list[str]:
    """Its PARAM and ENV lines. qmaster sends a user's line breaks as they are."""
    return re.split(r"\n(?=PARAM |ENV )", job) if job else []


def variables(said: list[str]) -> dict[str, str]:
    added = (each.removeprefix("ENV ADD ") for each in said if each.startswith("ENV ADD "))
    return {name: value for name, _, value in (each.partition(" ") for each in added)}


def on_one_line(statement: str) -> str:
    """With the escapes that qmaster uses for variables."""
    return statement.replace("\n", r"\n").replace("\r", r"\r")


def parse_job(said: list[str]) -> dict[str, str]:
    """Its parameters. A user's text can pass for a list of requests, so each must stand in its
    place, after A and before M, and several of one name come with line breaks between them."""
    params = parse_params(said)
    names = [" ".join(each.split(" ", 2)[:2]) for each in said]
    first = names.index("PARAM A") if "PARAM A" in names else 0
    last = max((at for at, name in enumerate(names) if name == "PARAM M"), default=len(said))
    for name in params.keys() & {*HARD_LISTS, *SOFT_LISTS}:
        lists = [parse_params([each]).get(name) for each in said[first:last]]
        params[name] = "\n".join(filter(None, lists))
    # These come before any text of the user's.
    firsts = [each for each in said if each.startswith(("PARAM USER ", "PARAM JOB_ID "))]
    return params | parse_params(firsts[::-1])


def parse_params(lines: Iterable[str]) -> dict[str, str]:
    words = ([*line.split(" ", 2), ""] for line in lines if line.startswith("PARAM "))
    return {each[1]: each[2] for each in words}


def parse_answer(lines: list[str]) -> Answer:
    """The lines up to and with RESULT."""
    state, _, message = lines[-1].removeprefix("RESULT ").removeprefix("STATE ").partition(" ")
    others = [line for line in lines[:-1] if not line.startswith("PARAM ")]
    return Answer(state, message, parse_params(lines), others)


def parse_list(text: str) -> dict[str, str | None]:
    pairs = (item.partition("=") for item in re.split("[,\n]", text) if item)
    return {name: value if equals else None for name, equals, value in pairs}


def format_list(items: Mapping[str, str | None]) -> str:
    return ",".join(name if value is None else f"{name}={value}" for name, value in items.items())
