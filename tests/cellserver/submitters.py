"""What the tests of cell jobs do as the jobs' owners."""

from tests.support.waiting import wait_for


def given(site, job):
    return wait_for(lambda: [n for n in site.output(job).splitlines() if n[:1] == "c"], 60)[0]


def refusal(site, *request, user="alice"):
    done = site.run("qsub", *request, "-b", "y", "true", user=user, check=False)
    assert done.returncode
    return done.stderr + done.stdout


def why(site, job, words):
    wait_for(lambda: words in site.loadsensors("cells", "why", job).stdout, 40)
