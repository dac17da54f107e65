from tests.cellserver.churn import Churn, prepare


def test_no_cell_is_held_twice_and_every_job_runs_once_under_faults(start_cluster):
    site = start_cluster(nodes=4, slots=6)
    prepare(site, cells=300)
    faults = [Churn.kill_server, Churn.kill_shepherd, Churn.delete_parked_job]
    Churn(site, seed=6).run(tasks=60, faults=faults, seconds=150)
