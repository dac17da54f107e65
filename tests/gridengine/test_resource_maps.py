"""RSMAPs whose ids have characteristics or a topology mask, and maps that we cannot read."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadsensors.errors import GridEngineError
from loadsensors.gridengine import capacities, cluster, objects, resource_maps

ENTRIES = [
    "gpu0[device=/dev/nvidia0,gpu_memory=80G]",
    "GPU1:SCCCCScccc",
    "2[devices=/dev/nvidia2:rw;/dev/nvidiactl:r,note=a+b (~2c)]",
    "gpu3:SccSCC[cuda_id=3,device=/dev/nvidia3]",
]
MAP = f"4({' '.join(ENTRIES)})"
WITHHELD = "loadsensors_withheld_gpu"


def host_with(values):
    shown = f"hostname n1\ncomplex_values {values}\nload_values NONE\n"
    return cluster.parse_hosts(shown, ["n1"])["n1"].complex_values


def test_a_comma_among_characteristics_separates_nothing():
    wanted = {"slots": "8", "gpu": MAP, "h_vmem": "2G"}
    assert host_with(f"slots=8,gpu={MAP},h_vmem=2G") == wanted
    assert host_with(f"slots=8,gpu={MAP},h_vmem=2G".replace(",", ", \\\n     ")) == wanted
    assert resource_maps.parse(MAP) == ENTRIES


def test_a_stray_bracket_in_a_load_value_hides_no_other():
    values = objects.parse_values("a=1(x[,b=2,c=],d=4")
    assert values == {"a": "1(x[", "b": "2", "c": "]", "d": "4"}


def test_a_queues_lists_come_back_as_they_were():
    text = f"gpu={MAP},a=1,[n1=b=2,gpu={MAP}],[@big=gpu={MAP}]"
    lists = objects.parse_lists(text)
    assert [own["gpu"] for own in lists.values()] == [MAP] * 3
    assert objects.format_lists(lists) == text
    with pytest.raises(GridEngineError, match="each name once"):
        objects.parse_lists("gpu=2(a{x=1,y=1} b{x=2,y=2})")


def test_an_entry_stands_for_the_gpu_that_its_id_names():
    assert [resource_maps.meaning(entry, list("0123")) for entry in ENTRIES] == list("0123")
    assert resource_maps.meaning("0000:3b:00.0[x=1]", ["0000:3b:00.0"]) == "0000:3b:00.0"
    assert resource_maps.meaning("card:s", ["card", "card:s"]) == "card:s"


@given(st.lists(st.sets(st.sampled_from("0123"))))
def test_an_entry_comes_back_with_all_that_it_had(steps):
    values = {"gpu": MAP}
    for usable in map(sorted, [*steps, "0123"]):
        offer = resource_maps.offering("gpu", usable, values)
        assert re.fullmatch(r"[\w/:.~+-]+", offer[WITHHELD])
        written = capacities.assignments("-mattr", {("n1", k): v for k, v in offer.items()})[3]
        values = host_with(written)
        assert resource_maps.parse(values["gpu"]) == [ENTRIES[int(n)] for n in usable]
    assert values == {"gpu": MAP, WITHHELD: "-"}


def test_an_entry_that_the_site_writes_again_replaces_the_withheld_one():
    values = resource_maps.offering("gpu", [], {"gpu": "1(gpu0[gpu_memory=40G])"})
    values["gpu"] = "1(gpu0[gpu_memory=80G])"
    assert resource_maps.whole("gpu", values) == ["gpu0[gpu_memory=80G]"]


@pytest.mark.parametrize(
    "value",
    [
        "2(gpu0[device=/dev/nvidia0",
        "2(gpu0[a=[1]] gpu1)",
        "4(gpu0[amount=2] gpu1[amount=2])",
        "2(0-1[a=1])",
        "2(0-2:2)",
        "2(gpu0,gpu1)",
        "2(gpu0 gpu1)shared",
        "2{gpu0 gpu1}",
    ],
)
def test_a_map_that_we_cannot_read_is_never_written(value):
    values = host_with(f"gpu={value}")
    assert values == {"gpu": value} and resource_maps.is_map("gpu", values)
    assert value in resource_maps.why_unreadable("gpu", values)
    assert resource_maps.offering("gpu", ["0", "1"], values) == {}
