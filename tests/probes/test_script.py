from tests.support.programs import loadsensors, parse_report, script, write
from tests.support.waiting import wait_for


def old_sensor(config, tmp_path, body, options=""):
    script(tmp_path / "old.sh", body)
    return config(f"""
        probes:
          old: {{kind: script, run: {tmp_path}/old.sh, consumables: [tokens], {options}}}
          mine: {{kind: static, value: 1}}
        """)


def test_output_is_cleaned_and_a_bad_line_is_dropped_alone(config, tmp_path):
    path = old_sensor(
        config,
        tmp_path,
        r"""
        while read -r _; do
            printf '\nhello\nstart\r\nNODE1.example.org:tokens:010 \r\nnonsense\nnode1:empty:\n'
            printf 'global:shared:1'; printf '2\nnode2:other:a:b\nend\r\n'
        done
        """,
    )
    report = loadsensors("report", "-c", path)
    assert parse_report(report.stdout) == {
        "tokens": "10",
        "global:shared": "12",
        "node2:other": "a:b",
        "mine": "1",
        "loadsensors_failing": "0",
        "loadsensors_alarm": "0",
    }
    assert 'dropped "nonsense"' in loadsensors("probe", "old", "-c", path).stdout


def test_a_script_cannot_report_under_another_name_of_ours(config, tmp_path):
    body = r"printf 'begin\nnode1:mine:2\nnode1:loadsensors_alarm:9\nnode1:tokens:x\nend\n'"
    values = parse_report(loadsensors("report", "-c", old_sensor(config, tmp_path, body)).stdout)
    assert (values["mine"], values["loadsensors_alarm"], values["tokens"]) == ("1", "0", "0")


def test_the_script_keeps_running_between_requests(config, tmp_path, start_agent):
    body = r"""n=0; while read -r _; do n=$((n+1)); [ $n -gt 3 ] && n=3
               printf 'begin\n%s:tokens:%s\nend\n' "$HOST" $n; done"""
    start_agent(old_sensor(config, tmp_path, body, "interval: 20ms")).wait_for(tokens="3")


def test_a_script_that_exits_after_each_report_works(config, tmp_path, start_agent):
    body = r"echo >>runs; printf 'begin\nnode1:tokens:%s\nend' $(head -n 3 runs | wc -l)"
    agent = start_agent(old_sensor(config, tmp_path, body, "interval: 20ms"))
    agent.wait_for(tokens="3", loadsensors_failing="0")


def test_a_hung_script_drops_to_zero_where_it_reported(config, tmp_path, start_agent):
    body = r"""while read -r _; do [ -e hang ] && sleep 600
               printf 'begin\nglobal:tokens:4\nend\n'; done"""
    agent = start_agent(old_sensor(config, tmp_path, body, "interval: 50ms, timeout: 1s"))
    agent.wait_for(**{"global:tokens": "4", "tokens": None})
    (tmp_path / "hang").touch()
    agent.wait_for(**{"global:tokens": "0"})
    wait_for(lambda: "no full report in 1s" in agent.ask()["loadsensors_reason"])
    (tmp_path / "hang").unlink()
    agent.wait_for(**{"global:tokens": "4"})


def test_a_consumable_that_goes_missing_is_zero_on_its_host(config, tmp_path, start_agent):
    body = (
        r"while read -r _; do printf 'begin\nnode1:tokens:7\nnode2:tokens:%s\nend\n' $(cat n); done"
    )
    write(tmp_path / "n", 5)
    agent = start_agent(old_sensor(config, tmp_path, body))
    agent.wait_for(**{"node2:tokens": "5"})
    write(tmp_path / "n", "oops")
    agent.wait_for(**{"node2:tokens": "0", "tokens": "7"})
