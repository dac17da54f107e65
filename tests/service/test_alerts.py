"""The alert rules and the dashboard's queries, as Prometheus' own tool evaluates them."""

import json
import re
import shutil
import subprocess

import pytest
import yaml

from tests.support.programs import CHECKOUT, require

RULES = CHECKOUT / "config/monitoring/prometheus-alerts.yaml"
DASHBOARD = CHECKOUT / "config/monitoring/grafana-dashboard.json"
ALERTS = {rule["alert"]: rule for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]}
STANDBY = {
    'loadsensors_reading{name="cad", host="global", instance="a"}': 3,
    'loadsensors_push_in_force{name="cad", instance="a"}': 0,
}
#: For each alert: series that raise it, and series that do not.
CASES = {
    "LoadsensorsDown": ({'up{job="loadsensors-cells"}': 0}, {'up{job="other"}': 0}),
    "LoadsensorsProbeFailing": ({"loadsensors_probe_up": 0}, {"loadsensors_probe_up": 1}),
    "LoadsensorsPushNotInForce": (
        {
            'loadsensors_push_in_force{name="gpu", instance="a"}': 0,
            'loadsensors_push_in_force{name="gpu", instance="b"}': 1,
        },
        STANDBY | {'loadsensors_push_in_force{name="cad", instance="b"}': 1},
    ),
    "LoadsensorsGpuOutOfService": (
        {'loadsensors_gpu_info{state="sick"}': 1},
        {'loadsensors_gpu_info{state="drained"}': 1},
    ),
    "LoadsensorsGpuIdle": ({"loadsensors_gpu_idle": 1}, {"loadsensors_gpu_idle": 0}),
    "LoadsensorsGpuOverShare": (
        {"loadsensors_gpu_over_share": 1},
        {"loadsensors_gpu_over_share": 0},
    ),
    "LoadsensorsLicenceExhausted": (
        {'loadsensors_reading{name="cad_free", host="global"}': 0},
        {'loadsensors_reading{name="gpu_free", host="node1"}': 0},
    ),
    "LoadsensorsCellsLongWait": (
        {"loadsensors_cells_longest_wait_seconds": 15000},
        {"loadsensors_cells_longest_wait_seconds": 600},
    ),
    "LoadsensorsCellsOutOfService": (
        {'loadsensors_cells{state="broken"}': 2, 'loadsensors_cells{state="free"}': 8},
        {'loadsensors_cells{state="broken"}': 1, 'loadsensors_cells{state="free"}': 9},
    ),
    "LoadsensorsJobsLate": ({"loadsensors_qos_late_jobs": 1}, {"loadsensors_qos_late_jobs": 0}),
    "LoadsensorsQosStalled": (
        {"loadsensors_qos_counted_timestamp_seconds": 0},
        {"loadsensors_qos_counted_timestamp_seconds": 1500},
    ),
}


def promtool(tmp_path, *command, document):
    require(not shutil.which("promtool") and "needs: apt-get install prometheus")
    (path := tmp_path / "input.yaml").write_text(yaml.safe_dump(document))
    done = subprocess.run(["promtool", *command, path], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def queries():
    panels = json.loads(DASHBOARD.read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]


@pytest.mark.parametrize("alert", ALERTS)
def test_an_alert_fires_for_its_fault_and_for_nothing_else(tmp_path, alert):
    def case(series, expected):
        firing = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "30m"}
        return {
            "interval": "1m",
            "input_series": [{"series": s, "values": f"{v}+0x30"} for s, v in series.items()],
            "promql_expr_test": [firing | {"exp_samples": expected}],
        }

    faulty, sound = CASES[alert]
    cases = [case(faulty, [{"labels": f'{{alertname="{alert}"}}', "value": 1}]), case(sound, [])]
    promtool(tmp_path, "test", "rules", document={"rule_files": [str(RULES)], "tests": cases})


def test_the_dashboards_queries_are_well_formed(tmp_path):
    rules = [{"record": f"panel{n}", "expr": each} for n, each in enumerate(queries())]
    promtool(tmp_path, "check", "rules", document={"groups": [{"name": "all", "rules": rules}]})


def test_each_metric_that_they_use_is_one_that_we_document():
    used = " ".join([*queries(), *(rule["expr"] for rule in ALERTS.values())])
    manual = "".join(page.read_text() for page in (CHECKOUT / "docs").glob("*.md"))
    names = set(re.findall(r"loadsensors_\w+", used))
    assert names and names - set(re.findall(r"loadsensors_\w+", manual)) == set()
