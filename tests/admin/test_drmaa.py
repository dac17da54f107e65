"""Jobs from the real libdrmaa, which has qmaster verify each one against today's capacities."""

from tests.support.forks import FORK
from tests.support.programs import require, write
from tests.support.waiting import wait_for

SUBMIT = """
    import ctypes, sys
    library, template = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
    job, diagnosis = (ctypes.create_string_buffer(1024) for _ in range(2))

    def call(name, *arguments):
        if getattr(library, f"drmaa_{name}")(*arguments, diagnosis, len(diagnosis) - 1):
            sys.exit(diagnosis.value.decode())

    call("init", None)
    call("allocate_job_template", ctypes.byref(template))
    call("set_attribute", template, b"drmaa_remote_command", b"/bin/true")
    call("set_attribute", template, b"drmaa_native_specification", sys.argv[2].encode())
    call("run_job", job, len(job) - 1, template)
    call("exit")
    print(job.value.decode())
    """


def test_a_drmaa_job_waits_for_what_outsiders_hold(start_cluster):
    require(None if FORK.drmaa.exists() else "needs gridengine-drmaa1.0")
    site = start_cluster(nodes=1)
    defaults = write(site.common / "sge_request", "# The site's own.\n-j y\n")
    program = write(site.home / "submit.py", SUBMIT)

    def submit(request):
        argv = "/usr/bin/python3", program, FORK.drmaa, f"-l {request}"
        return site.run(*argv, user="alice", env={"LD_PRELOAD": FORK.drmaa}, check=False)

    site.add_pool('ids: "c[1-2]", hosts: node1')
    lease = site.cells.reserve(2)
    site.wait_for_capacity("global", cells="0")
    jobs = [int(submit(request).stdout) for request in ("cells=1", "cells_ids=c2")]
    site.cells.release(lease.id)
    wait_for(lambda: not any(map(site.state, jobs)), 60)
    assert {use.job for use in site.cells.history(user="alice").uses} == {f"{n}.1" for n in jobs}

    write(defaults, f"{defaults.read_text()}-w e\n")
    site.cells.reserve(2, wait=30)
    site.wait_for_capacity("global", cells="0")
    assert "no suitable queues" in submit("cells=1").stderr
    assert "sge_request has -w e" in site.loadsensors("doctor", check=False).stdout
    site.cell_server.kill()
    site.loadsensors("setup", "--remove", "--apply")
    assert defaults.read_text() == "# The site's own.\n-j y\n-w e\n"
