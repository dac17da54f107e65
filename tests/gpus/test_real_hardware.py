import shutil
import subprocess

import pytest

from tests.support.programs import loadsensors, parse_report

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs an NVIDIA GPU"),
]


def nvidia_smi(field):
    argv = ["nvidia-smi", f"--query-gpu={field},mig.mode.current", "--format=csv,noheader,nounits"]
    rows = [row.split(", ") for row in subprocess.check_output(argv, text=True).splitlines()]
    return [value for value, mig in rows if mig != "Enabled"]


def test_the_report_agrees_with_nvidia_smi(config):
    values = parse_report(loadsensors("report", "-c", config("probes: {gpu: {kind: gpu}}")).stdout)
    assert int(values["gpu_total"]) == len(nvidia_smi("uuid"))
    assert int(values["gpu_mem"]) // 2**20 == min(map(int, nvidia_smi("memory.total")))
    assert float(values["gpu_cc"]) == min(map(float, nvidia_smi("compute_cap")))


def test_every_gpu_is_explained_by_its_uuid():
    explained = loadsensors("probe", "gpu", "timeout=30s").stdout
    assert all(uuid in explained for uuid in nvidia_smi("uuid"))
    assert "is unknown" not in explained
