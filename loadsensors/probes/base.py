"""The contract between a probe and the sampler."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, ClassVar, NamedTuple

from loadsensors.options import Doc, Duration, Hosts
from loadsensors.probes.bounds import Bounds
from loadsensors.readings import Complex, Fault, Reading, Scope
from loadsensors.runtime.site import Site

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**_):
        return lambda cls: cls


class Variant(NamedTuple):
    """One entry of `on_hosts`."""

    hosts: tuple[str, ...]
    probe: "Probe"


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
@dataclass(kw_only=True)
class Probe(ABC):
    """Measures one thing, in a process of its own.

    The sampler owns deadlines, restarts, logging and the spelling of values, so a probe may
    block and raise as it likes. Its fields annotated with `Doc` are its options. Keywords in
    the class statement give `kind`, and other defaults for the options below.
    """

    kind: ClassVar[str]
    defaults: ClassVar[dict[str, str]] = {"interval": "500ms", "timeout": "5s"}
    #: How long `warm_up` may take.
    warm_up_time: ClassVar[float] = 0
    #: It may run in a thread, beside others. Not inherited: a site's code may need its process.
    is_light: ClassVar[bool] = False
    #: Options that setup and the JSV go by, and that `on_hosts` therefore cannot change.
    same_on_all_hosts: ClassVar[tuple[str, ...]] = ("hosts", "scope", "push")

    name: str
    site: Site
    # Not named after their options, which a plug-in may have for a purpose of its own.
    value_bounds: Bounds = field(default_factory=Bounds)
    #: Those that name hosts come before those that name groups. The first that fits counts.
    host_variants: tuple[Variant, ...] = ()

    interval: Annotated[Duration, Doc("Time from the start of one sample to the next.")]
    timeout: Annotated[Duration, Doc("How long one sample may take.")]
    max_age: Annotated[
        Duration | None,
        Doc("How long a reading outlives a failing probe. Default: two intervals plus timeout."),
    ] = None
    hosts: Annotated[
        Hosts | None, Doc("Where it runs: names, ranges and @groups. Default: everywhere.")
    ] = None
    scope: Annotated[Scope, Doc("Whether the values describe this host or the cluster.")] = "host"
    push: Annotated[bool, Doc("Have the service keep `complex_values` up to date.")] = False
    critical: Annotated[bool, Doc("Raise `loadsensors_alarm` while it fails.")] = False

    def __init_subclass__(cls, kind: str | None = None, **defaults: str) -> None:
        super().__init_subclass__()
        cls.kind = kind or cls.__name__.lower()
        cls.defaults = cls.defaults | defaults
        dataclass(kw_only=True)(cls)

    @abstractmethod
    def complexes(self) -> Iterable[Complex]:
        """What it reports. This runs in the agent itself, and must not do any I/O."""

    @abstractmethod
    def sample(self) -> Iterable[Reading | Fault]:
        """Measure now."""

    def explain(self) -> Iterable[str]:
        """Lines that tell a person why the last sample came out as it did."""
        return ()

    def check(self) -> None:  # noqa: B027
        """Raise OptionError for options that do not go together."""

    def warm_up(self) -> None:  # noqa: B027
        """Once in each process: what may take longer than a sample. It raises nothing."""

    def between_samples(self) -> None:  # noqa: B027
        """Work beside measuring, such as keeping accounts. It must be quick, and raise nothing."""

    def wait(self, seconds: float) -> None:
        """Pass the time until the next sample. A probe that hears of changes may return early."""
        time.sleep(seconds)

    def undeclared(self, name: str) -> Complex | None:
        """The type of a reading whose name only a sample could tell."""
        return None

    @property
    def reading_lifetime(self) -> float:
        return self.max_age or 2 * self.interval + self.timeout

    @property
    def named_hosts(self) -> list[str]:
        """The names and @groups under `hosts` and `on_hosts`."""
        return [*(self.hosts or ()), *(name for each in self.host_variants for name in each.hosts)]
