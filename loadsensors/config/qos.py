"""The `qos` section."""

import re
from dataclasses import dataclass, field
from typing import Annotated

from loadsensors.options import Doc, Duration, OptionError, Parse

#: The class of everyone else, where the config has none without members.
OTHERS = "others"
OTHERS_START_WITHIN = 86400.0


def _name(text: str) -> str:
    if not re.fullmatch(r"[^\s,@][^\s,]*", text):
        raise ValueError("expected one name, with no @ in front; write several as [a, b]")
    return text


def _function(text: str) -> str:
    module, _, name = text.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), name)):
        raise ValueError("expected package.module:function")
    return text


Names = tuple[Annotated[str, Parse(_name, "name")], ...]


@dataclass(kw_only=True)
class ServiceClass:
    start_within: Annotated[Duration, Doc("How soon after submission its jobs should start.")]
    users: Annotated[Names, Doc("User names.")] = ()
    user_lists: Annotated[Names, Doc("Grid Engine's user lists and departments.")] = ()
    projects: Annotated[Names, Doc("Projects. A job's project counts before its owner.")] = ()

    @property
    def has_members(self) -> bool:
        return bool(self.users or self.user_lists or self.projects)


@dataclass(kw_only=True)
class Qos:
    classes: Annotated[
        dict[str, ServiceClass], Doc("By name. The one without members takes everyone else.")
    ] = field(default_factory=dict)
    policy: Annotated[
        Annotated[str, Parse(_function, "package.module:function")] | None,
        Doc("The site's own. Default: earliest deadline first."),
    ] = None
    policy_timeout: Annotated[Duration, Doc("How long the policy may take.")] = 10.0
    interval: Annotated[Duration, Doc("How often to look at the jobs when no event comes.")] = 5.0

    @property
    def is_used(self) -> bool:
        return bool(self.classes or self.policy)

    def check(self) -> None:
        if self.policy_timeout > 60:  # The unit's watchdog allows for no more.
            raise OptionError("policy_timeout", "must be 1m at most")
        claimed: dict[str, str] = {}
        for name, each in self.classes.items():
            members = [
                *(f'the user "{user}"' for user in each.users),
                *(f'the user list "{listed}"' for listed in each.user_lists),
                *(f'the project "{project}"' for project in each.projects),
            ]
            for member in members or ["everyone else"]:
                if (first := claimed.setdefault(member, name)) != name:
                    raise OptionError("classes", f"{member} is in two classes, {first} and {name}")
        if self.is_used and "everyone else" not in claimed:
            if OTHERS in self.classes:
                raise OptionError("classes", "add a class without members, for everyone else")
            longest = max([OTHERS_START_WITHIN, *(c.start_within for c in self.classes.values())])
            self.classes[OTHERS] = ServiceClass(start_within=longest)
