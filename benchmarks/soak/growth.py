"""Whether long-lived processes and the log stay flat."""

import time
from collections import defaultdict
from contextlib import suppress

import psutil

from benchmarks.figures import median, show

MIB = 2**20


class Growth:
    def __init__(self, site):
        self._site, self._samples, self._log_sizes = site, defaultdict(list), []

    def watch(self, stop):
        while not stop.wait(10):
            self._log_sizes.append(self._site.log_path.stat().st_size)
            for host in ("master", *self._site.nodes):
                for pid in self._site.pids(host):
                    with suppress(psutil.Error):
                        self._sample(host, psutil.Process(pid))

    def judge(self, seconds):
        """Of each process that lived for 40% of the run, its second quarter against its last."""
        grown = []
        for (_, name), samples in self._samples.items():
            if samples[-1][0] - samples[0][0] > 0.4 * seconds:
                quarter = max(len(samples) // 4, 1)
                early, late = samples[quarter : 2 * quarter], samples[-quarter:]
                rises = (
                    median([s[i] for s in late]) - median([s[i] for s in early]) for i in (1, 2)
                )
                grown.append((*rises, name))
        memory, _, name = max(grown)
        descriptors = max(each[1] for each in grown)
        show(
            f"most memory gained, of {len(grown)} processes: {name}",
            f"{memory / MIB:.1f} MiB",
            "< 3 MiB",
            memory < 3 * MIB,
        )
        show("most descriptors gained", f"{descriptors:.0f}", "< 3", descriptors < 3)
        half, whole = self._log_sizes[len(self._log_sizes) // 2], self._log_sizes[-1]
        figure = f"{half // 1024} KiB, {(whole - half) // 1024} KiB"
        show(
            "all hosts' log, first and second half", figure, "no doubling", whole - half < 2 * half
        )
        return memory < 3 * MIB and descriptors < 3 and whole - half < 2 * half

    def _sample(self, host, process):
        words = process.cmdline()
        if len(words) > 2 and words[1] == str(self._site.programs / "loadsensors"):
            name = process.name() if process.name().startswith("ls:") else " ".join(words[2:4])
            sample = time.monotonic(), process.memory_info().rss, process.num_fds()
            self._samples[process.pid, f"{host} {name[:16]}"].append(sample)
