import pytest

from loadsensors.gridengine.consumables import Demand, Stock, parse_amount
from loadsensors.gridengine.qhost import HostValues
from loadsensors.gridengine.requests import PER_JOB, PER_SLOT
from tests.support.jobs import details_of

HOSTS = ["node1", "node2"]
STOCK = Stock.of(
    {
        "global": HostValues(True, {"lic": "3"}),
        "node1": HostValues(True, {"gpu": "1", "scratch": "1.465G", "lic": "0"}),
        "node2": HostValues(True, {"gpu": "2", "scratch": "0.000"}),
    },
    ["lic", "gpu", "scratch", "of_a_queue"],
)


def demand(slots=1, counted=PER_SLOT, **requests):
    return Demand.of(details_of(requests, counted=counted), slots)


@pytest.mark.parametrize(
    ("asked", "is_large"),
    [
        (demand(), False),
        (demand(lic=1), False),
        (demand(lic=1, gpu=0), False),
        (demand(h_rt=600, counted="0"), False),
        (demand(slots=2), True),
        (demand(lic=4), True),
        (demand(lic=4, counted=PER_JOB), True),
        (demand(lic=1, gpu=1), True),
    ],
)
def test_a_job_that_needs_several_things_at_once_can_be_overtaken(asked, is_large):
    assert asked.can_be_overtaken == is_large


@pytest.mark.parametrize(
    ("asked", "lacking"),
    [
        (demand(gpu=2, lic=3, of_a_queue=9), []),
        (demand(scratch=1500 * 2**20), []),
        (demand(gpu=3, lic=1), ["gpu"]),
        (demand(slots=2, lic=2), ["lic"]),
        (demand(slots=2, lic=2, counted=PER_JOB), []),
        (demand(slots=3, gpu=1), []),
        (demand(slots=4, gpu=1), ["gpu"]),
        (demand(gpu=2, scratch=1, lic=1), ["gpu", "scratch"]),
    ],
)
def test_what_a_job_lacks(asked, lacking):
    assert STOCK.lacking(asked, HOSTS, STOCK.now, spread=True) == lacking


def test_slots_are_spread_over_hosts_only_if_that_is_allowed():
    wide = demand(slots=3, gpu=1, lic=1)
    assert STOCK.fit(wide, HOSTS, STOCK.now, spread=False) is None
    layout = STOCK.fit(wide, HOSTS, STOCK.now, spread=True)
    booked = {("gpu", "node1"): 1, ("gpu", "node2"): 2, ("lic", "global"): 3}
    assert STOCK.booking(wide, layout) == booked


def test_an_amount_is_read_without_its_type():
    texts = "3", "0.500000", "2.000K", "00:10:00", "1:00:00:01"
    assert list(map(parse_amount, texts)) == [3, 0.5, 2048, 600, 86401]
