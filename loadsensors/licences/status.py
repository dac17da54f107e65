"""What a licence server says of its features, whichever vendor's command asked it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from loadsensors.errors import ProbeError
from loadsensors.text import excerpt, suggest


class Checkout(NamedTuple):
    user: str
    host: str
    seats: int
    #: For people. FlexLM's user field may hold spaces, and then only they can tell the host.
    label: str = ""


@dataclass(kw_only=True)
class Supply:
    """One feature's seats, from one vendor on one server or summed over several."""

    issued: int = 0
    used: int = 0
    uncounted: bool = False
    error: str | None = None
    #: Whose it may be, in lower case. lmstat names a feature's vendor only while it is in use.
    vendors: frozenset[str] = frozenset()
    checkouts: list[Checkout] = field(default_factory=list)
    #: Features with the same one draw on the same seats.
    group: str | None = None

    @property
    def free(self) -> int:
        return max(self.issued - self.used, 0)


@dataclass
class Status:
    features: dict[str, list[Supply]] = field(default_factory=dict)
    #: Lines about servers and daemons that are down.
    troubles: list[str] = field(default_factory=list)

    def add(self, feature: str, supply: Supply) -> None:
        self.features.setdefault(feature, []).append(supply)

    def total(self, feature: str, vendor: str | None = None) -> Supply:
        """Raises ProbeError unless some server tells the feature's counts."""
        supplies = self.features.get(feature, [])
        if vendor:
            supplies = _of_vendor(supplies, vendor.lower())
        if counted := [each for each in supplies if not each.error and not each.uncounted]:
            return _sum(counted)
        if any(not each.error for each in supplies):
            return Supply(uncounted=True)
        if supplies:
            raise ProbeError(f"{feature}: {supplies[0].error}")
        if self.troubles:
            raise ProbeError(f"{feature} is not served: {self.troubles[0]}")
        if feature in self.features:
            raise ProbeError(f"{feature} is served, but not by the vendor {vendor}")
        raise ProbeError(f"the server has no feature {feature}{suggest(feature, self.features)}")

    def total_of(self, features: Sequence[str], vendor: str | None) -> tuple[Supply, list[str]]:
        """Of features of which any will do, with why some have no count. Raises if none has."""
        supplies, faults = dict[str, Supply](), list[str]()
        for feature in features:
            try:
                supply = self.total(feature, vendor)
                supplies.setdefault(supply.group or feature, supply)
            except ProbeError as error:
                faults.append(str(error))
        if not supplies:
            raise ProbeError("; ".join(faults))
        if uncounted := [each for each in supplies.values() if each.uncounted]:
            return uncounted[0], faults
        return _sum(list(supplies.values())), faults

    def checked(self, printed: str, server_is_up: bool = False) -> "Status":
        """No features is an answer only from a server that says it is well."""
        if self.features or (server_is_up and not self.troubles):
            return self
        if self.troubles:
            raise ProbeError(self.troubles[-1])
        first, _, last = printed.strip().rpartition("\n")  # A complaint follows a long banner.
        said = f"{excerpt(first, 60)} {excerpt(last)}".strip()
        seen = f'"{said}"' if said else "nothing"
        raise ProbeError(f"expected a licence server's status, and got {seen}")


def cut_short(line: str) -> ProbeError:
    return ProbeError(f'the output stops in the middle of a feature: "{excerpt(line, 120)}"')


def _sum(supplies: list[Supply]) -> Supply:
    return Supply(
        issued=sum(each.issued for each in supplies),
        used=sum(each.used for each in supplies),
        checkouts=[checkout for each in supplies for checkout in each.checkouts],
        group=supplies[0].group,
    )


def _of_vendor(supplies: list[Supply], vendor: str) -> list[Supply]:
    certain = [each for each in supplies if each.vendors == {vendor}]
    # Any of these may be the vendor's, so only the smallest is safe to offer.
    possible = [each for each in supplies if vendor in each.vendors or not each.vendors]
    return certain or sorted(possible, key=lambda each: each.free)[:1]
