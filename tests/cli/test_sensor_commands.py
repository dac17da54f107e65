import json
import signal
import subprocess

from loadsensors import __version__
from tests.support.programs import BIN, environment, loadsensors, parse_report, write


def test_version():
    assert loadsensors("--version").stdout == f"loadsensors {__version__}\n"


def test_report_exits_1_and_keeps_the_rest_when_a_probe_fails(config):
    path = config("probes: {good: {kind: static, value: 1}, bad: {kind: command, run: echo nan}}")
    done = loadsensors("report", "-c", path)
    assert done.returncode == 1
    assert parse_report(done.stdout)["good"] == "1"


def test_a_wrong_config_is_one_line_and_status_2(config):
    path = config("probes: {scratch: {kind: disk, pth: /}}")
    for command in ("check", "report", "complexes"):
        done = loadsensors(command, "-c", path)
        assert (done.returncode, done.stdout) == (2, "")
        assert (
            done.stderr
            == f'{path}:1: probes.scratch: unknown option "pth" (did you mean "path"?)\n'
        )


def test_probe_shows_what_a_failed_command_printed_as_plain_text():
    done = loadsensors("probe", "command", r"""run=sh -c 'printf "\033[2Jbroken" >&2; exit 7'""")
    assert done.returncode == 1
    assert "exit status: 7" in done.stdout and "stderr:  [2Jbroken" in done.stdout


def test_probe_takes_lists_and_mappings_and_prints_json():
    done = loadsensors("probe", "command", "run=[echo, a=2G]", "values={a: MEMORY}", "--json")
    assert json.loads(done.stdout)["values"] == {"command_a": str(2**31)}


def test_probe_suggests_a_name(config):
    done = loadsensors("probe", "scrach", "-c", config("probes: {scratch: {kind: disk, path: /}}"))
    assert done.returncode == 2 and 'did you mean "scratch"' in done.stderr


def test_watch_prints_each_change(tmp_path):
    value = write(tmp_path / "value", 1)
    argv = [BIN / "loadsensors", "probe", "file", f"path={value}", "--watch", "--json"]
    with subprocess.Popen(argv, env=environment(), stdout=subprocess.PIPE) as watch:
        for number in (1, 2):
            write(value, number)
            assert json.loads(watch.stdout.readline())["values"] == {"file": str(number)}
        watch.send_signal(signal.SIGINT)
    assert watch.returncode == 0


def test_kinds_lists_options_with_their_defaults():
    options = json.loads(loadsensors("kinds", "--json").stdout)["disk"]["options"]
    defaults = {option["name"]: option["default"] for option in options}
    assert (defaults["path"], defaults["interval"]) == ("required", "250ms")


def test_complexes_prints_todays_column_layout(config):
    path = config("probes: {seats: {kind: static, value: 1, consumable: true, per: job}}")
    lines = loadsensors("complexes", "-c", path).stdout.splitlines()
    assert " ".join(lines[1].split()) == "seats seats INT <= YES JOB 0 0"
