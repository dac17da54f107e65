"""Why jobs could not start on this host. Hooks leave a note, and the sensor passes it to doctor."""

import time
from contextlib import suppress
from pathlib import Path

from loadsensors.runtime import files
from loadsensors.text import decode, excerpt

#: The prolog's launcher writes here too: a file named after the job's number, with one line.
FOLDER = "failed-starts"
#: A job that is requeued writes its note again at each try.
LIFETIME = 180.0
MOST_SHOWN = 3
NONE = "ok"


def note(host_dir: Path, job: int, reason: str) -> None:
    with suppress(OSError):
        path = files.make_folder(host_dir / FOLDER) / str(job)
        files.write_whole(path, reason.encode(errors="replace"), durable=False)


def clear(host_dir: Path, job: int) -> None:
    with suppress(OSError):
        (host_dir / FOLDER / str(job)).unlink()


def summary(host_dir: Path) -> str:
    """The latest few reasons, with a job for each.

    Never nothing: qmaster keeps a value that an execd leaves out after a restart.
    """
    if unwritable := files.why_unwritable(host_dir):  # Then no hook can leave a note.
        return f"jobs that need our prolog wait: {unwritable}"
    folder = host_dir / FOLDER
    notes = []
    for path in folder.glob("[0-9]*"):
        with suppress(OSError):
            if time.time() - (at := path.stat().st_mtime) > LIFETIME:
                path.unlink()
            else:
                notes.append((at, path.name, excerpt(decode(path.read_bytes()), 300)))
    jobs: dict[str, str] = {}
    for _, job, reason in sorted(notes, reverse=True):
        jobs.setdefault(reason, job)
    # A user's mistake must not hide a fault of the host's.
    reasons = sorted(jobs, key=lambda reason: reason.startswith("is refused"))[:MOST_SHOWN]
    return " | ".join(f"job {jobs[reason]} {reason}" for reason in reasons) or NONE
