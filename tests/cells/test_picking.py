from itertools import combinations, pairwise
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadsensors.cells import conditions, jobs
from loadsensors.cells.model import Ask
from loadsensors.cells.picking import Layout
from loadsensors.cells.pools import Pool
from loadsensors.errors import Refused
from loadsensors.text.ranges import expand, fold


def layout(ids="c[001-012]", sets=None, **options):
    sets = {name: expand(cells) for name, cells in (sets or {}).items()}
    return Layout("cells", Pool(ids=expand(ids), sets=sets, **options))


def offers(pool, free=None, **ask):
    mask = pool.all if free is None else pool.mask(expand(free))
    return [fold(pool.cells(offer)) for offer in pool.wish(Ask(**ask)).offers(mask)]


PLAIN = layout()
BOARDS = layout(
    attributes={
        "c[001-006]": {"board": "a", "rev": "1"},
        "c[007-012]": {"board": "b", "rev": "1"},
        "c[006-007]": {"rev": "2"},
    }
)
ROWS = layout("c[001-004],c[006-008],d[009-010]", contiguous=True)
SETS = layout(
    "e[1-8]",
    sets={"left": "e[1-4]", "right": "e[5-8]", "whole": "e[1-8]"},
    attributes={"e[1-5]": {"board": "a"}},
)


def test_where_keeps_to_cells_that_have_every_attribute():
    assert offers(BOARDS, count=6, where={"board": "b"}) == ["c[007-012]"]
    assert offers(BOARDS, count=1, where={"board": "a", "rev": "2"}) == ["c006"]
    assert offers(BOARDS, "c[001-006]", count=1, where={"board": "b"}) == []


def test_exact_ids_are_offered_only_if_all_are_free():
    assert offers(PLAIN, "c[001-003]", ids=("c001", "c003")) == ["c[001,003]"]
    assert offers(PLAIN, "c[001-002]", ids=("c001", "c003")) == []


def test_neighbours_span_no_taken_cell_gap_in_numbers_or_change_of_name():
    assert offers(ROWS, count=3) == ["c[006-008]", "c[001-003]", "c[002-004]"]
    assert offers(ROWS, "c[001,003-004,006,008],d009", count=2) == ["c[003-004]"]


def test_ids_without_numbers_are_neighbours_in_the_order_written():
    pool = layout("north,middle,south", contiguous=True)
    assert offers(pool, count=2) == ["middle,north", "middle,south"]


def test_a_pool_with_sets_offers_only_those():
    assert offers(SETS, count=4) == ["e[1-4]", "e[5-8]"]
    assert offers(SETS, "e[2-8]", count=4) == ["e[5-8]"]
    assert offers(SETS, count=4, where={"board": "a"}) == ["e[1-4]"]
    assert offers(SETS, set="whole") == offers(SETS, ids=("e[1-8]",)) == ["e[1-8]"]
    assert offers(SETS, "e[2-8]", set="left") == []


@pytest.mark.parametrize(
    ("contiguous", "count", "best"),
    [
        (False, 1, "c012"),
        (False, 3, "c[009-010,012]"),
        (True, 2, "c[009-010]"),
        (True, 3, "c[001-003]"),
    ],
)
def test_picking_keeps_large_runs_free(contiguous, count, best):
    pool = layout(contiguous=contiguous)
    assert offers(pool, "c[001-007,009-010,012]", count=count)[0] == best


def test_a_set_without_the_first_cell_is_offered_even_if_few_are_free():
    assert offers(PLAIN, "c[001-003]", count=2) == ["c[001-002]", "c[002-003]"]


@given(st.sets(st.integers(1, 12)), st.integers(1, 12), st.booleans())
def test_offers_are_distinct_and_valid_and_exist_whenever_a_set_would_do(free, count, contiguous):
    pool = layout(contiguous=contiguous)
    mask = pool.mask(f"c{number:03}" for number in free)
    found = [
        tuple(int(cell[1:]) for cell in pool.cells(offer))
        for offer in pool.wish(Ask(count=count)).offers(mask)
    ]
    valid = {
        numbers
        for numbers in combinations(sorted(free), count)
        if not contiguous or all(b - a == 1 for a, b in pairwise(numbers))
    }
    assert len(set(found)) == len(found) and set(found) <= valid
    assert set(found) == valid if contiguous else bool(found) == bool(valid)


@pytest.mark.parametrize(
    ("pool", "ask", "message"),
    [
        (PLAIN, {}, "ask for one of"),
        (PLAIN, {"count": 1, "ids": ("c001",)}, "ask for one of"),
        (PLAIN, {"count": 0}, "1 cell or more"),
        (PLAIN, {"count": 13}, "can never give 13 cells: it has 12 cells"),
        (PLAIN, {"count": 10**30}, "can never give"),
        (PLAIN, {"ids": ()}, "at least one cell"),
        (PLAIN, {"ids": ("c[001-",)}, "not closed"),
        (PLAIN, {"ids": ("c[005-001]",)}, "backwards"),
        (PLAIN, {"ids": ("c[1-5000000000]",)}, "more than 100,000"),
        (BOARDS, {"count": 7, "where": {"board": "a"}}, "it has 6 cells with board=a"),
        (BOARDS, {"count": 1, "where": {"baord": "a"}}, 'did you mean "board"'),
        (BOARDS, {"count": 1, "where": {"board": "z"}}, "there are: a, b"),
        (BOARDS, {"ids": ("c007",), "where": {"board": "a"}}, "c007 is not a cell with board=a"),
        (ROWS, {"count": 5}, "can never give 5 neighbouring cells"),
        (ROWS, {"ids": ("c004+c006",)}, "must be neighbours"),
        (SETS, {"count": 3}, "it has sets of 4, 8"),
        (SETS, {"ids": ("e[2-5]",)}, "only in these sets: left, right, whole"),
        (SETS, {"set": "lfet"}, 'did you mean "left"'),
    ],
)
def test_a_request_that_can_never_be_met_is_refused(pool, ask, message):
    with pytest.raises(Refused, match=message):
        pool.wish(Ask(**ask))


@pytest.mark.parametrize(
    ("written", "nearest"),
    [("c7", "c007"), ("C007", "c007"), ("7", "c007"), ("c013", "c012"), ("x007", "c007")],
)
def test_an_unknown_id_names_the_nearest_known_one(written, nearest):
    with pytest.raises(Refused, match=f'^{written} is not a cell .*did you mean "{nearest}"'):
        PLAIN.known([written])


@pytest.mark.parametrize(
    "written",
    [
        ["c001,c002,c004"],
        ["c001+c002+c004"],
        [" c001  c002, c004 "],
        ["c[001-002]+c004"],
        ["c[001-002,004]"],
        ["c001", "c[001-002]", "c004"],
    ],
)
def test_commas_plus_signs_spaces_and_ranges_all_separate(written):
    assert PLAIN.known(written) == ("c001", "c002", "c004")


MIXED = layout(
    "c[1-4]",
    attributes={
        "c1": {"rev": "2", "fw": "v1.9", "ram": "512M", "side": "left", "use": "a,b"},
        "c2": {"rev": "10", "fw": "v1.10", "ram": "2G", "side": "right", "use": "a|b"},
        "c3": {"rev": "1.5", "fw": "v2.0", "ram": "16G", "side": "top", "use": ">x"},
        "c4": {"rev": "unknown", "use": "ts1:7007"},
    },
)


def eligible(text):
    where = conditions.parse(conditions.split(text))
    where = conditions.parse(conditions.spell(where))  # As a client sends it.
    return fold(MIXED.cells(MIXED.wish(Ask(count=1, where=where)).eligible))


@pytest.mark.parametrize(
    ("text", "cells"),
    {
        "rev>=2": "c[1-2]",
        "rev > 2": "c2",
        "rev>1,rev<=2": "c[1,3]",
        "fw>v1.9": "c[2-3]",
        "ram>=1G": "c[2-3]",
        "side=left|top": "c[1,3]",
        "side=left | right,rev<10": "c1",
        "use=a,b": "c1",
        "use=a%2Cb": "c1",
        "use=a|b": "c2",
        "use=>x": "c3",
        "use=ts1:7007": "c4",
    }.items(),
)
def test_a_condition_compares_or_offers_alternatives(text, cells):
    assert eligible(text) == cells


@pytest.mark.parametrize(
    ("text", "words"),
    {
        "rev>10": "no cell has rev>10; there are: 2, 10",
        "side=left|rihgt": "no cell has side=rihgt",
        "side=left,side=top": r"write side=A\|B",
        "rev": "such as board=a or rev>=2",
        "rev>=": "no cell has",
    }.items(),
)
def test_a_condition_that_no_cell_meets_is_refused(text, words):
    with pytest.raises(Refused, match=words):
        eligible(text)


def test_either_of_two_sets_will_do():
    assert offers(SETS, set="right|left") == ["e[5-8]", "e[1-4]"]
    assert offers(SETS, "e[2-8]", set="left|right") == ["e[5-8]"]
    assert offers(SETS, set="left|right", where={"board": "a"}) == ["e[1-4]"]
    with pytest.raises(Refused, match="same number of cells"):
        offers(SETS, set="left|whole")


@pytest.mark.parametrize(
    ("written", "passed_on"),
    {
        "rev:2": "rev=2",
        "side:left|top+rev>=2": "side=left|top+rev>=2",
        "use:ts1:7007": "use=ts1%3A7007",
    }.items(),
)
def test_a_job_goes_on_without_a_colon_in_its_request(written, passed_on):
    hard, asks = {"cells_where": written}, []
    server = SimpleNamespace(
        turn_requests=lambda _, wish: asks.append(wish) or {}, reserved=lambda *_: None
    )
    jobs.rewrite("cells", MIXED, hard, False, server)
    assert hard["cells_where"] == passed_on
    assert MIXED.wish(jobs.asked_in(jobs.PoolNames("cells"), hard)) == asks[0]
