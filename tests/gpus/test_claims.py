"""What a job is given, through the real binding in a process of its own."""

import json
import subprocess

import pytest

from loadsensors.gridengine.patterns import matches
from tests.support.programs import BIN, environment

START = """
import json, sys, pathlib
from loadsensors.testing import Host, make_probe
folder, options, amounts = map(json.loads, sys.argv[1:])
try:
    print(json.dumps(Host(pathlib.Path(folder), make_probe("gpu", "gpu", **options)).start(**amounts)))
except Exception as error:
    print(json.dumps(f"{type(error).__name__}: {error}"))
"""


@pytest.fixture
def driver(nvml):
    return nvml.host(gpus=4)


@pytest.fixture
def start(nvml, tmp_path_factory):
    def start(amounts, **options):
        arguments = map(json.dumps, (str(tmp_path_factory.mktemp("host")), options, amounts))
        argv = [BIN / "python", "-c", START, *arguments]
        return json.loads(subprocess.check_output(argv, env=environment(**nvml.env)))

    return start


def test_containers_get_the_gpus_too(driver, start):
    driver.gpus[0].start_process(1)
    uuids = ",".join(gpu.uuid for gpu in driver.gpus[1:3])
    by_uuid, by_index = start({"gpu": 2}), start({"gpu": 2}, visible_as="index")
    for prefix in ("", "APPTAINERENV_", "SINGULARITYENV_"):
        assert by_uuid[f"{prefix}CUDA_VISIBLE_DEVICES"] == uuids
        assert by_index[f"{prefix}CUDA_VISIBLE_DEVICES"] == "1,2"
        assert by_index[f"{prefix}CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"
    assert by_uuid["NVIDIA_VISIBLE_DEVICES"] == by_index["NVIDIA_VISIBLE_DEVICES"] == uuids
    assert "CUDA_DEVICE_ORDER" not in by_uuid
    assert start({})["NVIDIA_VISIBLE_DEVICES"] == ""


@pytest.mark.parametrize("change", [lambda gpu: gpu.lose(), lambda gpu: gpu.enable_mig([])])
def test_an_index_that_cuda_may_count_otherwise_gives_way_to_the_uuid(driver, start, change):
    change(driver.gpus[0])
    assert start({"gpu": 1}, visible_as="index")["CUDA_VISIBLE_DEVICES"] == driver.gpus[1].uuid
    assert start({"gpu": 1}, fence=True)["CUDA_VISIBLE_DEVICES"] == "0"


def test_a_job_gets_no_more_mig_instances_than_its_process_can_see(driver, start):
    instances = driver.gpus[0].enable_mig(["1c.3g.20gb", "1c.3g.20gb", "1g.5gb", "1g.5gb"])
    mig = ["1c.3g.20gb", "1g.5gb"]
    both = start({"gpu_1g.5gb": 2}, mig=mig, visible_as="index")["CUDA_VISIBLE_DEVICES"]
    assert both == f"{instances[2].uuid},{instances[3].uuid}"
    assert start({"gpu_1c.3g.20gb": 2}, mig=mig).startswith("Busy: the free MIG instances share")
    driver.set(branch=565)
    for amounts in ({"gpu_1g.5gb": 2}, {"gpu_1g.5gb": 1, "gpu": 1}):
        assert start(amounts, mig=mig).startswith("Refused: before driver R570")
    assert start({"gpu_1g.5gb": 1}, mig=mig)["CUDA_VISIBLE_DEVICES"] == instances[2].uuid


def test_several_gpus_are_of_one_model_if_they_can_be(driver, start):
    driver.gpus[1].set(model="Tesla T4", memory=2**34)
    assert start({"gpu": 3})["SGE_HGR_gpu"] == "0 2 3"
    assert start({"gpu": 4})["SGE_HGR_gpu"] == "0 1 2 3"


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("*H100*", True),
        ("*h100*", False),
        ("*T4|*[AH]100*", True),
        ("*H100*&!*80GB", False),
        ("!(*T4|*L4)&NVIDIA*", True),
        ("*T4&x|*GB", True),
    ],
)
def test_patterns_match_as_the_schedulers_do(expression, result):
    assert matches(expression, "NVIDIA_H100_80GB") is result


def test_a_job_with_amd_gpus_gets_no_empty_cuda_variable(driver, nvml, tmp_path):
    program = """if True:
        import json, pathlib, sys
        from loadsensors.testing import Host, make_probe
        amd = make_probe("devices", "amd", ids="[0-1]", export="ROCR_VISIBLE_DEVICES")
        host = Host(pathlib.Path(sys.argv[1]), make_probe("gpu", "gpu"), amd)
        print(json.dumps([host.start(amd=1), host.start()]))
        """
    argv = [BIN / "python", "-c", program, tmp_path]
    amd, plain = json.loads(subprocess.check_output(argv, env=environment(**nvml.env)))
    assert amd["ROCR_VISIBLE_DEVICES"] == "0" and plain["CUDA_VISIBLE_DEVICES"] == ""
    assert not [name for name in amd if "CUDA" in name]
