from loadsensors.service.election import TAKE_OVER_AFTER, Election


def watching(stamp, host="b"):
    election = Election(host)
    election.observe(stamp, now=0)
    return election


def test_nobody_bids_before_reading_and_anyone_may_take_a_vacancy():
    assert Election("b").bid(True, 0, 100) is None
    assert watching(None).bid(True, 0, 100) == "b@100"


def test_a_standby_takes_over_only_when_the_stamp_stops_changing():
    election = watching("a@1")
    election.observe("a@2", now=30)
    assert election.bid(True, TAKE_OVER_AFTER + 1, 100) is None
    assert election.bid(True, TAKE_OVER_AFTER + 31, 100) == "b@100"


def test_a_host_that_cannot_measure_yields_only_to_one_that_can():
    assert watching("b@1").bid(False, 1, 100) == "b@100@failing"
    assert watching("a@1@failing").bid(False, 1, 100) is None
    assert watching("a@1@failing").bid(True, 1, 100) == "b@100"
