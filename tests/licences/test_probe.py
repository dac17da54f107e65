"""The probe, with stand-ins for lmstat and qstat that print what a test wrote."""

import json
import re
import subprocess

import pytest

from loadsensors.config.load import load
from loadsensors.errors import ConfigError
from loadsensors.gridengine import install
from loadsensors.sampler.measure import Meter
from loadsensors.testing import make_probe
from tests.licences import printed as shapes
from tests.licences.printed import checkout, feature, job, qstat, rlm_pools, server
from tests.support.programs import CHECKOUT, loadsensors, script, write


class Bench:
    def __init__(self, folder, kind="flexlm", **options):
        self.folder = folder
        script(folder / "qstat", f"cat {folder}/jobs")
        options = {"features": {"cad": "CAD"}, "push": True} | options
        self.probe = make_probe(kind, "lic", run=f"cat {folder}/printed", **options)
        self._meter = Meter(self.probe)

    def sample(self, printed, jobs):
        (self.folder / "printed").write_bytes(printed.encode("latin-1"))
        write(self.folder / "jobs", jobs)
        self.last = self._meter.sample(explain=True)
        self.values = {value.name: value.text for value in self.last.values or ()}
        return {offer.name: int(offer.capacity) for offer in self.last.offers}

    def capacity(self, used, checkouts, *jobs):
        return self.sample(server(feature("CAD", 10, used, *checkouts)), qstat(*jobs))["cad"]


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setenv("SGE_ROOT", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    install.program.cache_clear()
    yield lambda **options: Bench(tmp_path, **options)
    install.program.cache_clear()


OUTSIDER, ANN = checkout("carol", "desk7"), checkout("ann", "h1")


def anns(number, seats=1, hosts=None, **more):
    return job(number, "ann", hosts or {"h1": 1}, cad=seats, **more)


@pytest.mark.parametrize(
    ("used", "checkouts", "jobs", "capacity"),
    [
        pytest.param(4, [OUTSIDER, ANN, ANN, ANN], [anns(1), anns(2, 2)], 9, id="3 of 4 are jobs'"),
        pytest.param(2, [ANN, ANN, OUTSIDER], [anns(1)], 9, id="a job's shared seat"),
        pytest.param(
            1,
            [ANN, checkout("ann", "h2")],
            [anns(1, 1, {"h1": 1, "h2": 1})],
            10,
            id="shared by hosts",
        ),
        pytest.param(3, [ANN, ANN, OUTSIDER, OUTSIDER], [anns(1, 2)], 8, id="whose is shared?"),
        pytest.param(1, [OUTSIDER], [anns(1, 3)], 9, id="not yet checked out"),
        pytest.param(1, [checkout("ann", "H1.example.com")], [anns(1)], 10, id="case and domain"),
        pytest.param(
            1, [checkout("ann", "h1.b.org")], [anns(1, 1, {"h1.a.org": 1})], 9, id="other domain"
        ),
        pytest.param(3, [checkout("ann", "h1", 3)], [anns(1)], 8, id="excess"),
        pytest.param(
            2,
            [checkout("bo", "h1"), checkout("ann", "h2")],
            [anns(1, 2)],
            8,
            id="other user, other host",
        ),
        pytest.param(1, [ANN], [job(1, "ann", {"h1": 1})], 9, id="did not ask"),
        pytest.param(1, [ANN], [anns(1, "TRUE", state="s")], 10, id="suspended, bare request"),
        pytest.param(
            1, [ANN], [anns(1, started="2099-01-01T00:00:00")], 9, id="started after the count"
        ),
        pytest.param(1, [ANN], [], 9, id="ended after the count"),
        pytest.param(
            3, [ANN, "2 RESERVATIONs for GROUP g (lic1/1)"], [anns(1)], 8, id="reservations"
        ),
        pytest.param(4, [], [anns(1)], 6, id="header alone"),
        pytest.param(2, [checkout("j\xf6rg", "h9"), ANN], [anns(1)], 9, id="Latin-1"),
        pytest.param(
            2,
            [ANN, checkout("ann", "h2")],
            [anns(1, 1, {"h1": 2, "h2": 2}), anns(2)],
            10,
            id="parallel beside serial",
        ),
        pytest.param(
            2, [ANN, checkout("ann", "h2")], [anns(1, 1, {"h1": 2, "h2": 2})], 9, id="once a job"
        ),
    ],
)
def test_capacity_is_issued_less_outside_use(bench, used, checkouts, jobs, capacity):
    assert bench().capacity(used, checkouts, *jobs) == capacity


def test_per_slot_a_job_accounts_for_its_request_on_every_slot(bench):
    checkouts = [checkout("ann", "h1", 3), checkout("ann", "h2", 2)]
    assert bench(per="slot").capacity(5, checkouts, anns(1, 1, {"h1": 2, "h2": 2})) == 9


def test_per_host_a_job_accounts_for_its_request_on_every_host(bench):
    seats = [checkout("ann", f"h{number}") for number in range(1, 5)]
    wide = anns(1, 1, {f"h{number}": 8 for number in range(1, 5)})
    assert bench(per="host").capacity(5, [*seats, OUTSIDER], wide) == 9


@pytest.mark.parametrize(
    "dress",
    [
        lambda text: text.replace("Users of", "\x1b[01;31m\x1b[KUsers of\x1b[m\x1b[K"),
        lambda text: text.replace(" ", "\xa0".encode().decode("latin-1")),
    ],
)
def test_colour_codes_and_no_break_spaces_change_no_count(bench, dress):
    printed = dress(server(feature("CAD", 10, 2, OUTSIDER, ANN)))
    assert bench().sample(printed, qstat(anns(1))) == {"cad": 9}


def test_keep_and_capacity_limit_what_jobs_get(bench):
    kept = bench(features={"cad": {"feature": "CAD", "keep": 2}})
    assert kept.capacity(1, [OUTSIDER]) == 7
    assert kept.values == {"cad": "7", "cad_free": "9", "cad_total": "10"}
    assert bench(features={"cad": {"feature": "CAD", "capacity": 3}}).capacity(0, []) == 3


@pytest.mark.parametrize("answer", ["", "<other/>", "error: commlib error", "<job_info/>"])
def test_while_qstat_fails_a_capacity_may_fall_but_neither_rises_nor_counts_a_job_twice(
    bench, answer
):
    own = bench()

    def capacity(outsiders):
        printed = server(feature("CAD", 10, outsiders + 1, ANN, *[OUTSIDER] * outsiders))
        return own.sample(printed, answer)["cad"]

    assert own.capacity(3, [ANN, OUTSIDER, OUTSIDER], anns(1)) == 8
    assert [capacity(2), capacity(0), capacity(4)] == [8, 8, 6]
    assert "until qstat answers" in own.last.error
    assert own.capacity(0, []) == 10


def test_a_qstat_that_hangs_leaves_the_counts(bench):
    own = bench(timeout="2s")
    script(own.folder / "qstat", "exec sleep 60")
    assert own.capacity(4, []) == 6 and "timed out" in own.last.error


def test_a_missing_or_failed_feature_fails_alone_and_an_uncounted_one_blocks_nobody(bench):
    own = bench(features={"cad": "CAD", "view": "VIEW", "old": "OLD", "typo": "CADD"})
    printed = server(
        "Users of OLD:  (Error: 1 licenses, unsupported by licensed server)",
        "Users of VIEW:  (Uncounted, node-locked)",
        feature("CAD", 10, 1),
    )
    assert own.sample(printed, qstat()) == {"cad": 9, "view": 1_000_000}
    assert "unsupported" in own.last.error and 'did you mean "CAD"' in own.last.error


def test_the_explanation_names_outsiders_and_jobs_that_did_not_ask(bench):
    own = bench()
    own.capacity(
        5, [OUTSIDER, OUTSIDER, ANN, checkout("bo", "h1")], anns(1), job(7, "bo", {"h1": 1})
    )
    assert own.last.explanation == [
        "cad (CAD): 10 issued, 1 used by jobs, 4 used outside",
        "  outside: 2 by carol@desk7",
        "  outside: 1 by bo@h1",
        "  outside: 1 reserved, or not listed by the server",
        "  job 7.1 of bo asked for none, and its owner has 1 more on its host",
    ]


def test_no_job_is_accused_when_its_owner_has_several_on_the_host(bench):
    own = bench()
    own.capacity(5, [ANN] * 5, anns(1), anns(2), anns(3))
    assert own.last.explanation[-1] == (
        "  the jobs 1.1, 2.1, 3.1 of ann asked for 3 in all, and their owner has 2 more on their "
        "host; the server does not say which job has them"
    )


@pytest.mark.parametrize("written", [["CAD", "PRO"], {"any_of": ["CAD", "PRO"]}])
def test_a_seat_of_any_of_several_features_will_do(bench, written):
    own = bench(features={"cad": written})
    printed = server(feature("CAD", 2, 2, OUTSIDER, OUTSIDER), feature("PRO", 3, 1, ANN))
    assert own.sample(printed, qstat(anns(1))) == {"cad": 3}
    assert (own.values["cad_total"], own.values["cad_free"]) == ("5", "2")
    assert own.sample(server(feature("CAD", 2, 1, OUTSIDER)), qstat()) == {"cad": 1}
    assert "PRO" in own.last.error


@pytest.mark.parametrize(
    "features", [{"cad": {"keep": 1}}, {"cad": ["CAD", "PRO"], "pro": "PRO"}, {"cad": ["A", "A"]}]
)
def test_a_feature_is_booked_exactly_once(bench, features):
    with pytest.raises(ConfigError, match=r"needs either|would both book"):
        bench(features=features)


def test_when_seats_are_short_only_the_youngest_jobs_without_one_must_wait(bench):
    own = bench()
    jobs = anns(1), job(2, "bo", {"h1": 1}, cad=2), job(3, "bo", {"h2": 1}, cad=1)
    own.capacity(8, [ANN, checkout("carol", "desk7", 7)], *jobs)
    assert own.probe.verdicts() == {
        "1.1": "",
        "2.1": "",
        "3.1": "7 of 10 seats of cad are used outside",
    }


def test_without_features_it_lists_lines_that_can_be_pasted(tmp_path, config):
    names = ["MATLAB", "matlab", "3D-View", "h_rt", "null", "a#b", "X", "X_free"]
    write(tmp_path / "printed", server(*(feature(name, 4, 1) for name in names)))
    shown = loadsensors("probe", "flexlm", f"run=cat {tmp_path}/printed").stdout
    pasted = "".join(f"  {line}\n" for line in shown.partition("why:\n")[2].splitlines())
    probe = load(config(f"probes:\n  lic:\n    kind: flexlm\n    run: x\n{pasted}")).probes["lic"]
    assert [each.feature for each in probe.features.values()] == names


def test_rlm_reports_without_grid_engine(tmp_path):
    write(tmp_path / "printed", rlm_pools("acme", cad=(10, 3)))
    arguments = f"run=cat {tmp_path}/printed", "features={cad: cad}", "--json"
    shown = json.loads(loadsensors("probe", "rlm", *arguments, SGE_ROOT=tmp_path).stdout)
    assert shown["values"] == {"cad": "7", "cad_free": "7", "cad_total": "10"}
    assert shown["error"] is None


@pytest.mark.parametrize(
    ("more", "error"), [([], "exited with 1"), (["lic2: Cannot connect"], None)]
)
def test_a_bad_exit_status_counts_unless_a_server_that_is_down_explains_it(tmp_path, more, error):
    write(tmp_path / "printed", server(feature("CAD", 4, 1), more=more))
    run = script(tmp_path / "lmstat", f"cat {tmp_path}/printed; exit 1")
    sample = Meter(make_probe("flexlm", "lic", run=run, features={"cad": "CAD"})).sample()
    assert error in sample.error if error else sample.error is None


def test_two_complexes_may_not_book_one_feature():
    with pytest.raises(ConfigError, match="one and two would both book CAD"):
        make_probe(
            "rlm", "lic", run="x", features={"one": "CAD", "two": {"feature": "CAD", "vendor": "v"}}
        )


@pytest.mark.parametrize("kind", ["lmx", "dsls", "lsdyna", "olicense"])
def test_each_kind_matches_jobs_explains_and_lists(bench, kind):
    own, printed = bench(kind=kind), getattr(shapes, kind)({"CAD": (10, 6)})
    assert own.sample(printed, qstat(anns(1, 4), job(2, "bo", {"h2": 1}, cad=5))) == {"cad": 8}
    assert "  outside: 2 by ann@h1" in own.probe.explain()
    assert own.probe.verdicts() == {"1.1": "", "2.1": "2 of 10 seats of cad are used outside"}
    listing = bench(kind=kind, features={}, push=False)
    listing.sample(printed, qstat())
    assert list(listing.probe.explain()) == ["features:", "  cad: CAD  # 6 of 10 in use"]


def test_programs_of_one_group_book_each_others_cores(bench):
    own = bench(kind="lsdyna", features={"cad": "MPP", "smp": "SMP"})
    jobs = qstat(anns(1, 4), job(2, "bo", {"h2": 1}, smp=3), job(3, "cy", {"h2": 1}, smp=3))
    assert own.sample(shapes.lsdyna({"MPP": (10, 5)}, siblings=["SMP"]), jobs) == {
        "cad": 3,
        "smp": 5,
    }
    assert [job for job, why in own.probe.verdicts().items() if why] == ["3.1"]


def test_the_manuals_seventh_licence_manager(tmp_path):
    (source,) = re.findall(
        r"```python\n(.*?)```", (CHECKOUT / "docs/licence-parser.md").read_text(), re.S
    )
    write(tmp_path / "site_licences.py", source)
    options = "site_licences:Keyring", f"run=cat {tmp_path}/printed", "features={cad: CAD}"
    for printed, said in {
        "seats CAD 9 2\nuser CAD ann h1 2\nend\n": "global:cad:7",
        "seats CAD 9 2\n": "stops",
    }.items():
        write(tmp_path / "printed", printed)
        assert said in loadsensors("probe", *options, PYTHONPATH=tmp_path).stdout


def test_a_program_whose_loader_or_interpreter_is_missing_is_not_called_absent(tmp_path):
    loader = "/lib64/ld-lsb-none.so.3"
    source = write(tmp_path / "main.c", "int main(void) { return 0; }")
    subprocess.run(
        ["cc", source, f"-Wl,--dynamic-linker={loader}", "-o", tmp_path / "elf"], check=True
    )
    write(tmp_path / "dos", "#!/bin/sh\r\n", 0o755)
    for name, said in {
        "elf": f"loader {loader} is",
        "dos": r"'/bin/sh\r' is",
        "no": "No such",
    }.items():
        assert said in loadsensors("probe", "flexlm", f"run={tmp_path / name}").stdout
