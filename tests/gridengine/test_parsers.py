import pytest

from loadsensors.errors import GridEngineError
from loadsensors.gridengine import cluster, complexes, objects, qhost

WIDER_TABLE = """\
#name    shortcut type   relop requestable consumable default urgency aapre affinity
#----------------------------------------------------------------------------------
cards    cd       RSMAP  <=    YES         HOST       0       0       YES   0.5
# >#< starts a comment
"""
WRAPPED_HOST = """\
hostname              n1
complex_values        cards=2(GPU0 \\
                      GPU1),seats=4
load_values           arch=lx-amd64,note=a, b, \\
                      num_proc=8
"""


def test_columns_that_we_do_not_know_are_kept():
    table = complexes.parse_table(WIDER_TABLE)
    assert table.rows["cards"]["affinity"] == "0.5"
    assert (
        complexes.parse_table(complexes.format_table(table.rows.values(), table.columns)) == table
    )


def test_wrapped_lines_and_commas_in_values_are_read():
    host = cluster.parse_hosts(WRAPPED_HOST, ["n1"])["n1"]
    assert host.complex_values == {"cards": "2(GPU0 GPU1)", "seats": "4"}
    assert host.load_values == {"arch": "lx-amd64", "note": "a, b", "num_proc": "8"}


def test_a_queues_overrides_survive_a_round_trip():
    text = "a=1,b=2,[@big=a=3,b=4],[n1.example.org=NONE]"
    assert objects.parse_overrides(text)["@big"] == "a=3,b=4"
    assert objects.format_overrides(objects.parse_overrides(text)) == text


@pytest.mark.parametrize("text", ["", "error: commlib error", "<job_info/>", "<qhost>", "<qhost/>"])
@pytest.mark.parametrize(
    "parse", [complexes.parse_table, qhost.parse, lambda text: cluster.parse_hosts(text, ["n1"])]
)
def test_an_empty_or_odd_answer_is_an_error(parse, text):
    with pytest.raises(GridEngineError, match="from Grid Engine, and got"):
        parse(text)
