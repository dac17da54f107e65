"""A throwaway multi-host Grid Engine, of the fork that `forks.py` names.

Every host is a network namespace on a private bridge, so nothing reaches the real network and
several clusters can run side by side. The hosts share one file system and one process table.
"""

import contextlib
import fcntl
import os
import pwd
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from .cgroups import Cgroups
from .forks import FORK, IS_DAIMH, IS_DEBIANS, IS_OCS
from .waiting import wait_for

PATH = f"{FORK.bin}:{FORK.utilbin}:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
ADMIN = "sgeadmin"
SPOOLS = ("", "db", "qmaster", "qmaster/job_scripts", "execd")
USERS = ("alice", "bob")
OCS_PE = dict.fromkeys(("ign_sreq_on_mhost", "master_forks_slaves", "daemon_forks_slaves"), "FALSE")


def missing_requirement():
    """Why a cluster cannot start on this machine, or None if it can."""
    if os.geteuid() != 0:
        return "needs root"
    packages = {
        FORK.bin / "sge_qmaster": "gridengine-master",
        FORK.bin / "sge_execd": "gridengine-exec",
        FORK.bin / "qconf": "gridengine-client",
        "ip": "iproute2",
    }
    missing = [name for program, name in packages.items() if not shutil.which(program, path=PATH)]
    if missing:
        return f"needs: apt-get install {' '.join(missing)}"
    # Root in a container often may not make namespaces.
    if _run("unshare", "--net", "--mount", "--uts", "true", check=False).returncode:
        return "needs permission to create namespaces"
    return None


class Cluster:
    """Hosts master and node1..N, users alice and bob, the queue all.q on @allhosts.

    As at most real sites, the nodes are neither admin hosts nor submit hosts.
    """

    #: Not $TMPDIR, which the cluster's users may be unable to reach.
    parent_dir = "/tmp"

    def __init__(
        self,
        nodes=2,
        slots=16,
        load_report_time=1,
        schedule_interval=2,
        daemon_env=None,
        cgroups=None,
    ):
        self.nodes = [f"node{number}" for number in range(1, nodes + 1)]
        self.env = dict(daemon_env or {})
        self._hosts = ["master", *self.nodes]
        self._slots = slots
        self._load_report_time = load_report_time
        self._schedule_interval = schedule_interval
        self._cgroup_version = cgroups
        #: Shell commands that run in each execd's own mount namespace, before it starts.
        self.before_execd = ""
        self._children = []
        self._library_dirs = []
        self._unreachable = set()

    def __enter__(self):
        self.dir = Path(tempfile.mkdtemp(prefix="ge-", dir=self.parent_dir))
        self.root = self.dir / "root"
        self.common = self.root / "default" / "common"
        self.home = self.dir / "home"
        self.cgroups = self._cgroup_version and Cgroups(self._cgroup_version, self.dir.name)
        try:
            self._make_folders()
            add_users()
            with _machine_lock():
                self._make_hosts()
            self._make_spool()
            self.start_qmaster()
            self._configure()
            self._start_execds(self.nodes)
            if IS_OCS and self.nodes:  # 9.1 caps a host's slots at its cores.
                slots = f"slots={self._slots}"
                self.qconf("-mattr", "exechost", "complex_values", slots, *self.nodes)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info):
        # The stack runs every step, last first, even if one of them fails.
        with contextlib.ExitStack() as stack:
            stack.callback(shutil.rmtree, self.dir)
            if self.cgroups:
                stack.callback(self.cgroups.remove)
            for host in self._hosts:
                stack.callback(self._remove_host, host)
            for child in self._children:
                stack.callback(_end, child)

    # Commands

    def run(self, *argv, host="master", user="root", env=None, input=None, check=True, timeout=60):
        """Run a command on `host` as `user`, in `home`, and capture what it prints."""
        __tracebackhide__ = True
        command = self._command(argv, host, user, env)
        result = _run(*command, cwd=self.home, input=input, check=False, timeout=timeout)
        result.args = [str(word) for word in argv]
        return _checked(result) if check else result

    def popen(self, *argv, host="master", user="root", env=None, **popen_kwargs):
        """Start a command that ends with the cluster. The pid is the command's own."""
        options = {"cwd": self.home, "stdin": subprocess.DEVNULL, "umask": 0o022, **popen_kwargs}
        child = subprocess.Popen(
            self._command(argv, host, user, env), env={"PATH": PATH}, **options
        )
        self._children.append(child)
        return child

    def qconf(self, *args):
        return self.run("qconf", *args, env={"SGE_SINGLE_LINE": "1"}).stdout

    # Configuration

    def set_global(self, *, wait=True, **params):
        """Change the global configuration, and wait until every execd in reach has read it.

        An execd hears of a change with its next load report: a job could get there first.
        """
        hosts = [host for host in self.nodes if host not in self._unreachable]
        logs = [_Tail(self.spool(host) / "messages") for host in hosts if self.execd_pid(host)]
        old = self.qconf("-sconf")
        self._load("-Mconf", _edited(old, **params), name="global")
        if wait:
            interval = _seconds(_fields(old)["load_report_time"])
            wait_for(
                lambda: all("for load_report_time" in log.read() for log in logs),
                seconds=20 + 2 * interval,
                what="every execd to read the new configuration",
            )

    def set_scheduler(self, **params):
        self._load("-Msconf", _edited(self.qconf("-ssconf"), **params))

    def share_fairly(self, **shares):
        """A share tree of these users, with the weights that Grid Engine's makers ship."""
        nodes = [
            f"id=0\nname=Root\ntype=0\nshares=1\nchildnodes={','.join(map(str, range(1, len(shares) + 1)))}"
        ]
        for id, (user, share) in enumerate(shares.items(), 1):
            fields = {"oticket": 0, "fshare": 0, "delete_time": 0, "default_project": "NONE"}
            self._load("-Auser", _edited("", name=user, **fields))
            nodes.append(f"id={id}\nname={user}\ntype=0\nshares={share}\nchildnodes=NONE")
        self._load("-Astree", "\n".join([*nodes, ""]))
        weights = {
            "ticket": 0.01,
            "urgency": 0.1,
            "priority": 1,
            "waiting_time": 0,
            "tickets_share": 100_000,
        }
        self.set_scheduler(**{f"weight_{name}": value for name, value in weights.items()})

    def add_complexes(self, text):
        """Add lines in the format of `qconf -sc`."""
        lines = [line.strip() for line in text.strip().splitlines()]
        self._load("-Mc", self.qconf("-sc") + "\n".join(lines) + "\n")

    def add_pe(self, name, allocation_rule, **fields):
        definition = _edited(
            "",
            pe_name=name,
            slots=9999,
            user_lists="NONE",
            xuser_lists="NONE",
            start_proc_args="NONE",
            stop_proc_args="NONE",
            allocation_rule=allocation_rule,
            control_slaves="TRUE",
            job_is_first_task="FALSE",
            urgency_slots="min",
            accounting_summary="FALSE",
            **(OCS_PE if IS_OCS else {"qsort_args": "NONE"}),
            **({"enable_cpuquota": "FALSE"} if IS_DAIMH else {}),
        )
        self._load("-Ap", _edited(definition, **fields))
        self.qconf("-aattr", "queue", "pe_list", name, "all.q")

    def add_absent_hosts(self, count):
        """Exec hosts that qmaster knows and that never start."""
        names = [f"absent{number}" for number in range(1, count + 1)]
        with open(self.dir / "hosts", "a") as hosts:
            hosts.writelines(f"127.1.{n // 250}.{n % 250 + 1} {h}\n" for n, h in enumerate(names))
        self._add_exec_hosts(names)
        return names

    def _add_exec_hosts(self, names):
        fields = _fields(self.qconf("-se", "global"))
        del fields["load_values"], fields["processors"]
        for name in names:
            _write(self.dir / name, _edited("", **{**fields, "hostname": name}))
        self.qconf(*(word for name in names for word in ("-Ae", self.dir / name)))

    def make_plain_exec_host(self, host):
        """Take away the rights that setup has given `host`."""
        self.run("qconf", "-dh", host, check=False)
        self.run("qconf", "-ds", host, check=False)

    def add_library_dir(self, path):
        """Let every host find the libraries now in `path`, even without LD_LIBRARY_PATH."""
        self._library_dirs.append(Path(path).resolve())
        fresh = self.dir / "ld.so.cache.new"
        _run("ldconfig", "-X", "-C", fresh, *self._library_dirs)
        # In place, because running daemons have this very inode mounted. Not truncated,
        # because a program that is starting may have it mapped.
        with open(self.dir / "ld.so.cache", "r+b") as cache:
            cache.write(fresh.read_bytes())

    # What qmaster knows

    def load_values(self, host):
        return self._host_list(host, "load_values")

    def complex_values(self, host):
        found = self._host_list(host, "complex_values")
        return {name: value for name, value in found.items() if name != "slots"}

    def queues_in_error(self):
        """Names such as all.q@node1."""
        return [name for name, state in self._queue_states().items() if "E" in state]

    # Jobs

    def submit(self, script, *qsub_args, user="alice", env=None):
        """Submit the text `script`, and return the job's id."""
        path = "" if IS_DEBIANS else f"PATH={FORK.bin}:$PATH\n"  # Else qrsh is Debian's.
        text = f"{path}{script}\n"
        argv = ["qsub", "-terse", "-cwd", "-j", "y", "-S", "/bin/sh", *qsub_args]
        printed = self.run(*argv, user=user, env=env, input=text).stdout
        # An array job prints ID.RANGE, and a JSV may print lines of its own.
        return int(re.search(r"^(\d+)(\.\S+)?$", printed, re.MULTILINE)[1])

    def state(self, job):
        """The state in qstat (of an array job's first row), or None once the job is gone."""
        return next((state for number, state in self._jobs() if number == job), None)

    def running(self):
        """Sorted job ids. An array job counts once for each running task."""
        return sorted(number for number, state in self._jobs() if "r" in state)

    def output(self, job, task=None):
        pattern = f"*.o{job}" if task is None else f"*.o{job}.{task}"
        return "".join(path.read_text(errors="replace") for path in self.home.glob(pattern))

    def wait_until_scheduler_refuses(self, job):
        """Have the scheduler look at `job` now, and return its reasons for not starting it."""
        # A run's decisions reach qmaster after its log is written; a second run proves they have.
        self._run_scheduler()
        self._run_scheduler()

        def reasons():
            printed = self.run("qstat", "-j", job, check=False).stdout
            state = self.state(job)
            assert state and "qw" in state, f"job {job} is not pending: its state is {state}"
            return printed.partition("scheduling info:")[2].strip()

        return wait_for(reasons, what=f"scheduling info for job {job}")

    def delete_all_jobs(self):
        def are_gone():
            # Again each time, since a qdel that meets a prolog's requeue can be lost.
            self.run("qdel", "-u", "*", check=False)
            return not self._jobs()

        wait_for(are_gone, seconds=60, what="all jobs to end")

    # Daemons and hosts

    def spool(self, host):
        """The spool folder of qmaster (for master) or of an execd. Its log is `messages`."""
        return self.dir / "spool" / ("qmaster" if host == "master" else f"execd/{host}")

    def start_qmaster(self, user="root" if IS_OCS else ADMIN):
        """Running execds take about 30 s to come back by themselves; restarting them is faster."""
        self.run("sge_qmaster", user=user)
        # It answers sooner, but a job can then still end it: see benchmarks/qmaster_start.py.
        wait_for(
            lambda: "scheduler" in self.run("qconf", "-secl", check=False).stdout,
            seconds=60,
            what="qmaster's scheduler to start",
        )

    def stop_qmaster(self):
        self._stop("master", "qmaster.pid")

    def qmaster_pid(self):
        """None while qmaster is down."""
        return self._daemon_pid("master", "qmaster.pid")

    def start_execd(self, host):
        self._start_execds([host])

    def stop_execd(self, host):
        """Stop the execd. Its jobs go on."""
        self._stop(host, "execd.pid")

    def restart_execd(self, host, before=""):
        self.stop_execd(host)
        self.before_execd = before
        self.start_execd(host)

    def execd_pid(self, host):
        """None while the execd is down."""
        return self._daemon_pid(host, "execd.pid")

    def pids(self, host):
        """The live processes of `host`."""
        return [int(pid) for pid in _run("ip", "netns", "pids", self._space(host)).stdout.split()]

    def cut_off(self, host):
        """Pull the cable: the host keeps its address, and its packets vanish."""
        self._set_link(host, "down")
        self._unreachable.update(self.nodes if host == "master" else [host])

    def reconnect(self, host):
        self._set_link(host, "up")
        self._unreachable.difference_update(self.nodes if host == "master" else [host])

    # Building and removing

    def _make_folders(self):
        spools = [self.dir / "spool" / part for part in SPOOLS]
        admins = [self.root, self.common.parent, self.common, *spools]
        for folder in admins:
            folder.mkdir()
            shutil.chown(folder, ADMIN, ADMIN)
        for folder in (self.dir, *admins):
            folder.chmod(0o755)
        for folder in (self.home, *(self.dir / f"tmp-{host}" for host in self.nodes)):
            folder.mkdir()
            folder.chmod(0o1777)
        for part in ("bin", "lib", "utilbin", "util"):
            (self.root / part).symlink_to(FORK.root / part)

    def _make_hosts(self):
        addresses = {host: f"10.77.0.{number}" for number, host in enumerate(self._hosts, 1)}
        lines = [f"{address} {host}\n" for host, address in addresses.items()]
        _write(self.dir / "hosts", "127.0.0.1 localhost\n" + "".join(lines))
        shutil.copy("/etc/ld.so.cache", self.dir)
        for host, address in addresses.items():
            space = self._space(host)
            _run("ip", "netns", "add", space)
            # `ip netns exec` mounts these files over their namesakes in /etc.
            etc = Path("/etc/netns", space)
            etc.mkdir(parents=True)
            for name in ("hosts", "ld.so.cache"):
                (etc / name).symlink_to(self.dir / name)
            if host == "master":
                self._ip(host, "link add eth0 type bridge")
            else:
                self._ip(
                    "master",
                    f"link add to-{host} type veth peer name eth0 netns {space}",
                    f"link set to-{host} master eth0 up",
                )
            self._ip(host, f"addr add {address}/24 dev eth0", "link set eth0 up", "link set lo up")

    def _make_spool(self):
        method, library, parameters = FORK.spooling(self.common, self.dir / "spool")
        bootstrap = _edited(
            FORK.bootstrap(),
            spooling_method=method,
            spooling_lib=library,
            spooling_params=parameters,
            qmaster_spool_dir=self.spool("master"),
            binary_path=FORK.bin,
        )
        configuration = _edited(
            FORK.configuration(),
            execd_spool_dir=self.dir / "spool" / "execd",
            load_report_time=_clock(self._load_report_time),
            loglevel="log_info",
            mailer="/bin/true",
        )
        _write(self.common / "bootstrap", bootstrap)
        _write(self.common / "act_qmaster", "master\n")
        shutil.chown(self.common / "act_qmaster", ADMIN, ADMIN)
        _write(self.dir / "configuration", configuration)
        script = f"""
            spoolinit {method} {library} '{parameters}' init
            spooldefaults configuration {self.dir}/configuration
            spooldefaults complexes {FORK.resources}/centry
            spooldefaults usersets {FORK.resources}/usersets
            spooldefaults managers {ADMIN} root
        """
        self.run("sh", "-ec", script, user=ADMIN)

    def _configure(self):
        self.qconf("-as", "master")
        if self.nodes:
            self._add_exec_hosts(self.nodes)
        for host in self.nodes:
            # An execd kills a finished job's leftovers by their extra group id. The hosts share
            # one kernel, so each needs ids of its own: no two live namespaces share an inode.
            inode = Path("/run/netns", self._space(host)).stat().st_ino
            first = 200_000_000 + inode % 1_000_000 * 1000
            self._load("-Aconf", f"gid_range {first}-{first + 999}\n", name=host)
        self._load("-Ahgrp", f"group_name @allhosts\nhostlist {' '.join(self.nodes) or 'NONE'}\n")
        # One each, or a parallel job's hosts would remove each other's $TMPDIR.
        tmpdirs = [f"[{host}={self.dir}/tmp-{host}]" for host in self.nodes]
        queue = _edited(
            self.qconf("-sq"),
            qname="all.q",
            hostlist="@allhosts",
            slots=self._slots,
            shell="/bin/sh",
            pe_list="NONE",
            load_thresholds="NONE",
            tmpdir=",".join(["/tmp", *tmpdirs]),
        )
        self._load("-Aq", queue)
        self.set_scheduler(
            schedule_interval=_clock(self._schedule_interval),
            flush_submit_sec=1,
            flush_finish_sec=1,
            schedd_job_info="true",
        )

    def _execd_script(self):
        # OCS asks the cgroups for the host's cores, and `ip netns exec` has hidden them.
        mount = "mount -t cgroup2 cgroup2 /sys/fs/cgroup; " * IS_OCS
        enter = self.cgroups.enter() if self.cgroups else mount
        return f"{enter}{self.before_execd}\nexec sge_execd"

    def _start_execds(self, hosts):
        log = _Tail(self.spool("master") / "messages")
        # Side by side, because each takes a second to detach.
        starters = [self.popen("sh", "-ec", self._execd_script(), host=host) for host in hosts]
        for starter in starters:
            assert starter.wait(60) == 0, "sge_execd did not start"

        def ready(host):
            return (
                f"execd on {host} registered" in log.read()
                and "num_proc" in self.load_values(host)
                and "u" not in self._queue_states().get(f"all.q@{host}", "")
            )

        wait_for(lambda: all(map(ready, hosts)), 60, f"a load report from {', '.join(hosts)}")

    def _stop(self, host, pid_file):
        pid = self._daemon_pid(host, pid_file)
        if pid is None:
            return
        _signal(pid, signal.SIGTERM)
        try:
            wait_for(lambda: pid not in self.pids(host), seconds=15)
        except AssertionError:
            # An execd that its sensor has frozen ignores SIGTERM.
            _signal(pid, signal.SIGKILL)
            wait_for(lambda: pid not in self.pids(host), what=f"the daemon on {host} to end")

    def _remove_host(self, host):
        def emptied():
            pids = self.pids(host)
            for pid in pids:
                _signal(pid, signal.SIGKILL)
            return not pids

        space = self._space(host)
        if Path("/run/netns", space).exists():
            # More than one round, because a process may fork before its turn comes.
            wait_for(emptied, what=f"the processes of {host} to end")
            _run("ip", "netns", "delete", space)
        shutil.rmtree(Path("/etc/netns", space), ignore_errors=True)

    # Helpers

    def _space(self, host):
        assert host in self._hosts, f"no host {host!r} among {self._hosts}"
        return f"{self.dir.name}-{host}"

    def _ip(self, host, *commands):
        _run("ip", "-n", self._space(host), "-batch", "-", input="\n".join(commands) + "\n")

    def _set_link(self, host, state):
        ports = self.nodes if host == "master" else [host]
        self._ip("master", *(f"link set to-{port} {state}" for port in ports))

    def _command(self, argv, host, user, env):
        account = pwd.getpwnam(user)
        variables = {
            "PATH": PATH,
            "HOME": self.home,
            "USER": user,
            "LOGNAME": user,
            "SGE_ROOT": self.root,
            "SGE_CELL": "default",
            "SGE_QMASTER_PORT": 6444,
            "SGE_EXECD_PORT": 6445,
            **self.env,
            **(env or {}),
        }
        mount = self.cgroups.mount() if self.cgroups else ""
        # Each step execs the next. The variables come last, so that they cannot upset a step.
        return [
            *("ip", "netns", "exec", self._space(host)),
            *("unshare", "--uts", "sh", "-c", f'{mount}hostname "$0" && exec "$@"', host),
            *("setpriv", f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--init-groups"),
            *("env", "-i", *(f"{name}={value}" for name, value in variables.items())),
            *map(str, argv),
        ]

    def _load(self, option, text, name="object"):
        # For a configuration, qconf takes the host from the file's name.
        with tempfile.TemporaryDirectory(dir=self.dir) as folder:
            path = Path(folder, name)
            path.write_text(text)
            self.qconf(option, path)

    def _daemon_pid(self, host, pid_file):
        text = _Tail(self.spool(host) / pid_file, start=0).read().strip()
        return int(text) if text and int(text) in self.pids(host) else None

    def _host_list(self, host, field):
        text = _fields(self.qconf("-se", host))[field]
        # A comma that no NAME= follows is part of a value.
        items = [] if text == "NONE" else re.split(r",(?=[^,=]+=)", text)
        return dict(item.split("=", 1) for item in items)

    def _qstat(self, *args):
        return ElementTree.fromstring(self.run("qstat", "-xml", *args).stdout)

    def _jobs(self):
        rows = self._qstat("-u", "*").iter("job_list")
        return [(int(row.findtext("JB_job_number")), row.findtext("state")) for row in rows]

    def _queue_states(self):
        rows = self._qstat("-f").iter("Queue-List")
        return {row.findtext("name"): row.findtext("state", "") for row in rows}

    def _run_scheduler(self):
        log = _Tail(self.common / "schedd_runlog")
        self.qconf("-tsm")
        whole_run = re.compile("START-SCHEDULER-RUN.*STOP-SCHEDULER-RUN", re.DOTALL)
        wait_for(lambda: whole_run.search(log.read()), 60, "a scheduler run")


class _Tail:
    """What a file, which need not exist yet, gains from now on."""

    def __init__(self, path, start=None):
        self._path = path
        self._start = len(self._bytes()) if start is None else start

    def read(self):
        return self._bytes()[self._start :].decode(errors="replace")

    def _bytes(self):
        try:
            return self._path.read_bytes()
        except FileNotFoundError:
            return b""


@contextlib.contextmanager
def _machine_lock():
    """Neither useradd nor a machine's first `ip netns add` is safe in a race."""
    with open("/run/loadsensors-tests.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@_machine_lock()
def add_users():
    for user in USERS:
        try:
            pwd.getpwnam(user)
        except KeyError:
            _run("useradd", "--create-home", user)


def _run(*argv, input=None, check=True, timeout=60, cwd=None):
    result = subprocess.run(
        [str(word) for word in argv],
        input=input or "",
        capture_output=True,
        text=True,
        errors="replace",
        env={"PATH": PATH},
        cwd=cwd,
        umask=0o022,
        timeout=timeout,
    )
    return _checked(result) if check else result


def _checked(result):
    __tracebackhide__ = True
    if result.returncode:
        command = shlex.join(result.args)
        raise AssertionError(f"{command}: exit {result.returncode}\n{result.stdout}{result.stderr}")
    return result


def _signal(pid, number):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


def _end(child):
    child.kill()
    # Leaving the block closes the pipes and reaps the child.
    with contextlib.suppress(BrokenPipeError), child:
        pass


def _write(path, text):
    path.write_text(text)
    path.chmod(0o644)


def _fields(text):
    """The `name value` lines of a Grid Engine object."""
    return dict(re.findall(r"^(\w+)[ \t]+(.*)$", text, re.MULTILINE))


def _edited(text, **changes):
    return "".join(f"{name} {value}\n" for name, value in {**_fields(text), **changes}.items())


def _clock(seconds):
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _seconds(clock):
    return sum(int(part or 0) * 60**power for power, part in enumerate(clock.split(":")[::-1]))
