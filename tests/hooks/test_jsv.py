"""The JSV, spoken to as qmaster does."""

import subprocess

import pytest

from tests.support.programs import BIN, environment, script, write

SITE_JSV = """
    while read -r verb name value; do case $verb in
        START) echo "SEND ENV"; echo STARTED; job= ;;
        PARAM) [ "$name" = N ] && job=$value ;;
        BEGIN) case $job in
            bad) echo "RESULT STATE REJECT not here" ;;
            add) echo "PARAM l_hard cells=2"; echo "PARAM A site"; echo "RESULT STATE CORRECT" ;;
            *) echo "PARAM A ignored"; echo "RESULT STATE ACCEPT" ;;
        esac ;;
        QUIT) exit ;;
    esac; done
    """


@pytest.fixture
def ask(config, tmp_path):
    path = config(
        'cell_server: {pools: {cells: {ids: "c[001-300]", hosts: n1}, big: {ids: "b[1-3000]", hosts: n1}}}'
    )
    (common := tmp_path / "default/common").mkdir(parents=True)

    def ask(*jobs, site="", **env):
        write(common / "loadsensors.jsv.v1", f"config={path} pool=cells pool=big next={site}\n")
        said = "".join(
            "START\n" + "".join(f"PARAM {k} {v}\n" for k, v in job.items()) + "BEGIN\n"
            for job in jobs
        )
        env = environment(SGE_ROOT=tmp_path, **env)
        done = subprocess.run(
            [BIN / "loadsensors-jsv"],
            input=f"{said}QUIT\n",
            env=env,
            capture_output=True,
            text=True,
            timeout=60,
        )
        return [line for line in done.stdout.splitlines() if line not in ("STARTED", "SEND ENV")]

    return ask


@pytest.mark.parametrize("hard", ["l_hard", "global_l_hard"])
def test_ids_become_consumables_and_a_resubmitted_job_stays_as_it_is(ask, hard):
    rewritten = "h_rt=9,cells_host=true,cells=3,cells.c007=1,cells.c010=1,cells.c011=1"
    answer = [
        f"PARAM {hard} {rewritten}",
        "ENV ADD LOADSENSORS_CELLS 1",
        "ENV ADD LOADSENSORS_ASK_cells ids:c[007+010-011]",
        "RESULT STATE CORRECT",
    ]
    assert ask({hard: "h_rt=9,cells_ids=c007+c[010-011]", "ac": "k=it's"}) == answer
    assert ask({hard: rewritten}) == answer[1:]


def test_the_master_task_gets_only_one_consumable(ask):
    answer = ask({"master_l_hard": "cells_ids=c007+c010"})
    assert answer[0] == "PARAM master_l_hard cells_host=true,cells=2" and "c[007+010]" in answer[2]


def test_a_large_pool_goes_without_consumables_for_single_cells(ask):
    assert ask({"l_hard": "big_ids=b[5-6]"})[0] == "PARAM l_hard big_host=true,big=2"


def test_what_can_never_be_met_is_refused_with_its_cause(ask):
    causes = {
        "cells_ids=c07": 'did you mean "c007"',
        "cells=0.5": "not a whole number",
        "cells=0": "1 cell or more",
        "cells=301": "it has 300 cells",
        "cells_ids=c[9-1]": "runs backwards",
        "cells_ids=c[1-5000000]": "more than 100,000",
        "cells.c007=1": "with -l cells_ids",
        "cells=2,cells_ids=c007": "does not agree",
        "cells=1,cells_lease=ab": "goes without cells",
        "cells=1,word=a\nb": "has a line break",
        f"cells=1,word={'é' * 4500}": "over 8000 bytes",
    }
    answers = ask(*({"l_hard": hard} for hard in causes))
    for answer, cause in zip(answers, causes.values(), strict=True):
        assert answer.startswith("RESULT STATE REJECT ") and cause in answer


def test_the_sites_jsv_goes_first(ask, tmp_path):
    site = script(tmp_path / "site", SITE_JSV)
    assert ask({"N": "bad", "l_hard": "cells=1"}, site=site) == ["RESULT STATE REJECT not here"]
    assert ask({"N": "add"}, site=site)[:2] == [
        "PARAM l_hard cells=2,cells_host=true",
        "PARAM A site",
    ]
    assert "PARAM A ignored" not in ask({"N": "x", "l_hard": "cells=1"}, site=site)


@pytest.mark.parametrize("chained", [False, True])
@pytest.mark.parametrize("broken", ["config", "python"])
def test_other_jobs_pass_while_we_are_broken(ask, config, tmp_path, broken, chained):
    options = {"site": script(tmp_path / "site", SITE_JSV)} if chained else {}
    if broken == "config":
        config("cell_server: [")
    else:
        options["PYTHONHOME"] = "/nonexistent"
    jobs = {"l_hard": "h_rt=1,mycells=1"}, {"l_hard": "h_rt=1,cells=1"}, {"N": "bad"}
    results = [line.split()[2] for line in ask(*jobs, **options) if line.startswith("RESULT")]
    assert results == ["ACCEPT", "REJECT_WAIT", "REJECT" if chained else "ACCEPT"]
