import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadsensors.errors import GridEngineError
from loadsensors.gridengine import requests
from loadsensors.gridengine.requests import Share

FIELDS = "<CE_name>{}</CE_name><CE_stringval>2</CE_stringval><CE_doubleval>2.0</CE_doubleval><CE_consumable>{}</CE_consumable>"
GPU, SEATS = FIELDS.format("gpu", 1), FIELDS.format("seats", 2)
JOB = "<JB_job_number>7</JB_job_number><JB_owner>alice</JB_owner>"


@pytest.mark.parametrize(
    "job",
    [
        f"<element>{JOB}<JB_hard_resource_list><qstat_l_requests>{GPU}</qstat_l_requests><element>{SEATS}</element></JB_hard_resource_list></element>",
        f"{JOB}<JB_hard_resource_list>{GPU}{SEATS}</JB_hard_resource_list>",
        f"<element>{JOB}<JB_request_set_list><e><JRS_hard_resource_list><e>{GPU}</e><e>{SEATS}</e></JRS_hard_resource_list></e></JB_request_set_list></element>",
    ],
    ids=["son-of-grid-engine", "univa", "open-cluster-scheduler"],
)
def test_each_forks_layout_gives_the_same_requests(job):
    asked = requests.parse(f"<detailed_job_info><djob_info>{job}</djob_info></detailed_job_info>")[
        7
    ].requests
    assert [asked["gpu"].on_host(3, master) for master in (True, False)] == [6, 6]
    assert [asked["seats"].on_host(3, master) for master in (True, False)] == [2, 0]


def test_an_unknown_job_is_none_and_an_odd_answer_is_an_error():
    assert requests.parse("<?xml version='1.0'?>\n<unknown_jobs><>1</></unknown_jobs>") == {}
    for odd in ("", "<job_info/>", "<detailed_job_info/>"):
        with pytest.raises(GridEngineError):
            requests.parse(odd)


def answer(job="", messages=""):
    listed = f"<JB_hard_resource_list><e>{GPU}</e></JB_hard_resource_list>"
    return f"<detailed_job_info><djob_info><e>{JOB}{job}{listed}</e></djob_info>{messages}</detailed_job_info>"


@given(
    st.lists(st.sampled_from(["<job ids>", "</job ids>", "<>", "<", "&", "&#1;", "\x01", "<a>"]))
)
def test_no_part_that_we_do_not_read_fails_the_parse(pieces):
    junk = "".join(pieces)
    assert requests.parse(answer(junk, junk))[7].requests["gpu"].amount == 2


@pytest.mark.parametrize("tag", ["job ids", "JATASK:      42.", "", "4 x"])
def test_odd_tags_and_bytes_in_a_part_that_we_read_are_mended(tag):
    entry = "<VA_variable>k</VA_variable><VA_value>a & \x01 &#1; &lt;</VA_value>"
    read = requests.parse(answer(f"<JB_context><{tag}>{entry}</{tag}></JB_context>"))
    assert read[7].context == {"k": "a & ? &#1; <"}


def test_an_answer_that_is_cut_short_is_an_error():
    whole = answer()
    for length in range(len(whole)):
        with pytest.raises(GridEngineError):
            requests.parse(whole[:length])


@pytest.mark.parametrize(
    ("booked", "amount"),
    [(0, 0), (4 * 0.25, 1), (3 * 0.33, 1), (6 * 0.34, 2), (0.01, None), (1.5, None)],
)
def test_only_the_total_on_a_host_must_be_whole(booked, amount):
    share = Share.of(booked)
    assert (share.amount if share.is_whole else None) == amount
