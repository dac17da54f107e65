"""A small model of qmaster and its scheduler, which answers the commands that the server runs."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from loadsensors.errors import GridEngineError
from loadsensors.gridengine.qstat import Row
from loadsensors.gridengine.requests import PER_JOB, JobDetails, Request
from loadsensors.runtime.commands import Finished

SCHEDULE_INTERVAL = 15


@dataclass
class Task:
    job: "Job"
    index: int
    #: When it was submitted or requeued, or when it started.
    since: float
    is_running: bool = False
    is_held: bool = False

    @property
    def key(self):
        return f"{self.job.number}.{self.index}"


@dataclass
class Job:
    number: int
    owner: str
    requests: dict
    marks: dict
    #: It asks for something else that it never gets.
    is_stuck: bool = False
    submitted: float = 0.0
    tasks: dict = field(default_factory=dict)

    @property
    def consumables(self):
        names = (n for n in self.requests if n in ("cells", "cells_tasks") or "." in n)
        return Counter({name: int(self.requests[name]) for name in names})


class Engine:
    """It starts jobs by age, and lets a later job pass one that does not fit."""

    def __init__(self, slots, start):
        self.jobs, self.values, self.is_down = {}, {}, False
        self._slots, self._start, self._woken = slots, start, asyncio.Event()

    def add(self, job, tasks):
        job.submitted = int(time.time())
        job.tasks = {n: Task(job, n, job.submitted) for n in range(1, tasks + 1)}
        self.jobs[job.number] = job
        self._woken.set()

    def requeue(self, task):
        task.is_running, task.since = False, int(time.time())
        task.job.submitted = task.since

    def remove(self, task):
        del task.job.tasks[task.index]
        if not task.job.tasks:
            del self.jobs[task.job.number]

    async def schedule(self):
        while True:
            waking = asyncio.get_running_loop().call_later(SCHEDULE_INTERVAL, self._woken.set)
            await self._woken.wait()
            waking.cancel()
            await asyncio.sleep(0.05)
            self._woken.clear()
            if not self.is_down:
                self._dispatch()

    def _dispatch(self):
        running = [task for task in self._tasks() if task.is_running]
        booked = sum((task.job.consumables for task in running), Counter())
        slots = self._slots - len(running)
        for task in sorted(self._tasks(), key=lambda task: task.job.submitted):
            job = task.job
            if task.is_running or task.is_held or job.is_stuck or not slots:
                continue
            if not fnmatchcase(
                self.values.get("cells_turn", "+"), job.requests.get("cells_turn", "*")
            ):
                continue
            if all(booked[n] + m <= int(self.values.get(n, 0)) for n, m in job.consumables.items()):
                booked, slots = booked + job.consumables, slots - 1
                task.is_running, task.since = True, int(time.time())
                self._start(task)

    def _tasks(self):
        return [task for job in self.jobs.values() for task in job.tasks.values()]

    # What the server asks

    def qstat(self, *_):
        self._require_up()
        rows = []
        for job in self.jobs.values():
            alike = {}
            for task in job.tasks.values():
                alike.setdefault(task.index if task.is_running else str(task.is_held), []).append(
                    task
                )
            for tasks in alike.values():
                first, listed = tasks[0], ",".join(str(task.index) for task in tasks)
                state = "h" * first.is_held + ("r" if first.is_running else "qw")
                host = "node1" if first.is_running else None
                rows.append(
                    Row(job.number, listed, state, job.owner, None, first.since, host, 1, 0, {})
                )
        return rows

    def details(self, numbers, **_):
        self._require_up()
        return {n: _details(self.jobs[n]) for n in numbers if n in self.jobs}

    def run(self, program, *arguments, **_):
        self._require_up()
        if program == "qconf":
            return self._qconf(arguments)
        for task in self._tasks():
            if task.key in arguments and program in ("qhold", "qrls"):
                task.is_held = program == "qhold"
        return _finished(program, "")

    def _qconf(self, arguments):
        if "-mattr" in arguments:
            self.values |= dict(pair.split("=") for pair in arguments[3].split(","))
        if "-tsm" in arguments:
            self._woken.set()
        values = ",".join(f"{name}={value}" for name, value in self.values.items())
        return _finished("qconf", f"hostname global\ncomplex_values {values or 'NONE'}\n")

    def _require_up(self):
        if self.is_down:
            raise GridEngineError("qmaster does not answer")


def _details(job):
    requests = [
        (name, Request(text, float(text) if text.isdigit() else 0, PER_JOB))
        for name, text in job.requests.items()
    ]
    return JobDetails(job.number, job.owner, requests, {}, job.submitted, 0, job.marks, {}, False)


def _finished(program, printed):
    return Finished([program], 0, printed, "")
