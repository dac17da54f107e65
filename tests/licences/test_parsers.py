import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadsensors.errors import ProbeError
from loadsensors.licences import lmstat, rlmstat
from tests.licences.printed import checkout, feature, rlm_pools, rlm_usage, server


def counts(status, name, vendor=None):
    total = status.total(name, vendor)
    return total.issued, total.used


def holders(status, name):
    return [each[:3] for each in status.total(name).checkouts]


def test_reservations_are_inside_in_use_and_the_queued_are_not():
    status = lmstat.parse(
        server(
            feature(
                "CAD",
                3,
                3,
                "\t2 RESERVATIONs for GROUP g (lic1/27000)",
                checkout("ann", "h1"),
                "    bea h2 h2 4.0 (v3.1) (lic1/27000 77) queued for 1 license",
            )
        )
    )
    assert (counts(status, "CAD"), holders(status, "CAD")) == ((3, 3), [("ann", "h1", 1)])


def test_free_is_never_negative():
    assert lmstat.parse(feature("CAD", 2, 5)).total("CAD").free == 0


def test_an_uncounted_features_checkouts_do_not_go_to_the_feature_above():
    uncounted = f"Users of VIEW:  (Uncounted, node-locked)\n{checkout('ann', 'h1')}"
    status = lmstat.parse(server(feature("CAD", 4, 0), uncounted))
    assert holders(status, "CAD") == [] and status.total("VIEW").uncounted


def test_a_checkout_from_an_uncounted_pool_explains_no_counted_seat():
    pool = '"CAD" v2, vendor: acme\n  uncounted nodelocked license locked to hostid "1"'
    assert holders(lmstat.parse(feature("CAD", 4, 1, pool, checkout("ann", "h1"))), "CAD") == []


def test_vendors_and_servers_are_summed_unless_a_vendor_is_named():
    status = lmstat.parse(
        server(
            feature("CAD", 10, 1, vendor="acme"),
            feature("CAD", 5, 2, vendor="Bolt"),
            daemons=["acme: UP v11", "Bolt: UP v11"],
        )
        + server(feature("CAD", 100, 0), members="27000@lic2")
    )
    assert counts(status, "CAD") == (115, 3)
    assert (counts(status, "CAD", "acme"), counts(status, "CAD", "bolt")) == ((110, 1), (5, 2))
    with pytest.raises(ProbeError, match="not by the vendor other"):
        status.total("CAD", "other")


def test_of_idle_features_that_name_no_vendor_only_the_smallest_is_offered():
    daemons = ["acme: UP v11", "bolt: UP v11"]
    status = lmstat.parse(server(feature("CAD", 10, 0), feature("CAD", 5, 0), daemons=daemons))
    assert counts(status, "CAD", "acme") == (5, 0)


def test_a_daemon_that_stands_ahead_of_its_own_features_names_their_vendor():
    status = lmstat.parse(server(feature("CAD", 10, 0), "  bolt: UP v11", feature("CAD", 5, 0)))
    assert (counts(status, "CAD", "acme"), counts(status, "CAD", "bolt")) == ((10, 0), (5, 0))


def test_a_triad_counts_once_and_also_with_one_member_down():
    down = ["lic3: Cannot connect to license server system. (-15,570:115)"]
    orders = "1@lic1,1@lic2,1@lic3", "1@LIC2,1@lic3,1@lic1"
    printed = "".join(server(feature("CAD", 9, 4), members=each, more=down) for each in orders)
    assert counts(lmstat.parse(printed), "CAD") == (9, 4)


def test_a_daemon_that_is_down_fails_its_own_features_even_if_they_have_counts():
    daemons = ["acme: UP v11", "bolt: The desired vendor daemon is down. (-97,121)"]
    features = feature("CAD", 9, 4), feature("SIM", 9, 0, vendor="bolt")
    status = lmstat.parse(server(*features, daemons=daemons))
    assert counts(status, "CAD") == (9, 4)
    for name in ("SIM", "ABSENT"):
        with pytest.raises(ProbeError, match="vendor daemon is down"):
            status.total(name)


@pytest.mark.parametrize(
    ("parse", "printed", "quoted"),
    [
        (lmstat.parse, "Error getting status: Cannot connect (-15,570)", "Cannot connect"),
        (lmstat.parse, server(daemons=["acme: The desired vendor daemon is down."]), "is down"),
        (lmstat.parse, server(daemons=[]), "lmutil - Copyright"),
        (lmstat.parse, "<html>Proxy error</html>", "Proxy error"),
        (lmstat.parse, "\n", "nothing"),
        (
            lmstat.parse,
            server(feature("A", 1, 0), "Users of B:  (Total of 4 lic"),
            "Total of 4 lic",
        ),
        (rlmstat.parse, 'rlmutil v15.1\nError connecting to "rlm" server\n', "Error connecting"),
        (
            rlmstat.parse,
            "rlmutil v15.1\n  Name Port Running Restarts\n  acme 5054 No 0\n",
            "acme is not",
        ),
        (rlmstat.parse, "rlmutil v15.1\n", "rlmutil v15.1"),
        (rlmstat.parse, rlm_pools("acme", a=(1, 0)) + "    b v2.0\n", "b v2.0"),
    ],
)
def test_a_server_that_is_down_or_not_understood_is_a_failure_that_quotes_it(
    parse, printed, quoted
):
    with pytest.raises(ProbeError, match=quoted):
        parse(printed)


def test_a_server_that_is_up_may_have_no_features():
    assert lmstat.parse(server()).features == {}


@pytest.mark.parametrize(
    ("line", "holder"),
    [
        (checkout("ann", "h1", 5, "/dev/tty feature=x 12 licenses"), ("ann", "h1", 5)),
        (checkout("ann", "h1", 1, ""), ("ann", "h1", 1)),
        (checkout("ann", "h1", 1, "a(v9) (b), 7 licenses"), ("ann", "h1", 1)),
        (checkout("ann", "h1", 2) + "  (linger: 885 / 1800)", ("ann", "h1", 2)),
        (checkout("ann", "h1") + ", PID: 4711", ("ann", "h1", 1)),
        (checkout("Users of", "X: h1"), ("Users", "of", 1)),
    ],
)
def test_odd_user_and_display_fields_and_crlf(line, holder):
    printed = server(feature("CAD", 9, 5, line)).replace("\n", "\r\n")
    assert holders(lmstat.parse(printed), "CAD") == [holder]


def test_rlm_sums_pools_and_gives_usage_to_its_own_vendor():
    pools = rlm_pools("acme", cad=(10, 3)) + rlm_pools("bolt", cad=(4, 1))
    usage = rlm_usage("acme", ("cad", "Ann Lee@h1", 3)) + rlm_usage("bolt", ("cad", "bo@h2", 1))
    uncounted = "    view v1.0, pool: 3\n        UNCOUNTED, inuse: 2, exp: permanent\n"
    status = rlmstat.parse(pools + uncounted + usage + pools + usage)
    assert (counts(status, "cad"), counts(status, "cad", "bolt")) == ((14, 4), (4, 1))
    assert [each[:3] for each in status.total("cad", "acme").checkouts] == [("Ann Lee", "h1", 3)]
    assert status.total("view").uncounted


seats = st.integers(0, 5000)
tables = st.dictionaries(
    st.from_regex(r"[a-q][\w-]{0,8}", fullmatch=True),
    st.tuples(seats, seats),
    min_size=1,
    max_size=4,
)
anything = st.text(st.characters(exclude_characters="\n"), max_size=30)


def as_lmstat(table, user="ann", display=""):
    return server(*(feature(k, *v, checkout(user, "h1", 2, display)) for k, v in table.items()))


def as_rlmstat(table, user="ann", display=""):
    return rlm_pools("acme", **table) + rlm_usage("acme", *((k, f"{user}@h1", 2) for k in table))


both = pytest.mark.parametrize(
    ("parse", "render"), [(lmstat.parse, as_lmstat), (rlmstat.parse, as_rlmstat)]
)


@both
@given(tables, anything, anything)
def test_no_users_text_changes_the_counts(parse, render, table, user, display):
    status = parse(render(table, user, display))
    assert {name: counts(status, name) for name in status.features} == table


@both
@given(tables, st.data())
def test_output_cut_anywhere_gives_true_counts_or_a_failure(parse, render, table, data):
    printed = render(table)
    for end in data.draw(st.lists(st.integers(0, len(printed)), min_size=20, max_size=20)):
        try:
            status = parse(printed[:end])
        except ProbeError:
            continue
        assert all(counts(status, name) == table[name] for name in status.features)
