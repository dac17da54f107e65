import re
import subprocess

from tests.support.programs import BIN, CHECKOUT, environment, loadsensors, parse_report, write

PAGE = (CHECKOUT / "docs/writing-a-probe.md").read_text()
PROBE, TEST = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def test_the_manuals_example_passes_its_own_test(tmp_path):
    write(tmp_path / "site_probes.py", PROBE)
    write(tmp_path / "test_example.py", TEST)
    argv = [BIN / "python", "-m", "pytest", "-q", f"--basetemp={tmp_path}/tmp"]
    done = subprocess.run(argv, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert "1 passed" in done.stdout


def test_a_plug_in_is_found_by_class_or_entry_point(config, tmp_path):
    write(tmp_path / "site_probes.py", PROBE)
    (info := tmp_path / "site_probes-1.dist-info").mkdir()
    write(info / "METADATA", "Name: site-probes\nVersion: 1\n")
    write(info / "entry_points.txt", "[loadsensors.probes]\ndongles = site_probes:Dongles\n")
    path = config(f"""
        probes:
          one: {{kind: dongles, folder: {info}, pattern: "*.txt"}}
          two: {{kind: "site_probes:Dongles", folder: {info}, pattern: "*"}}
        """)
    values = parse_report(loadsensors("report", "-c", path, PYTHONPATH=tmp_path).stdout)
    assert (values["one"], values["two"]) == ("1", "2")
    assert "dongles: " in loadsensors("kinds", PYTHONPATH=tmp_path).stdout


def test_a_bug_in_a_plug_in_shows_its_traceback(tmp_path):
    write(tmp_path / "site_probes.py", PROBE.replace("len(self._plugged())", "1 / 0"))
    done = loadsensors("probe", "site_probes:Dongles", "folder=/", PYTHONPATH=tmp_path)
    assert done.returncode == 1
    assert "Traceback" in done.stdout and "ZeroDivisionError" in done.stdout
