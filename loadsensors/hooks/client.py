"""What the launchers of the prolog, the epilog and a parallel job's tasks start.

It asks the host's service to do the work, since the service has the code and the config loaded.
Without the service it does the same work itself. Every job waits for this module to be imported,
so it imports next to nothing: `socket` and `json` alone would add a fifth to a job's start.
"""

import _socket
import os
import sys
import time

SOCKET = "service.v1.sock"
#: Exit statuses that no broken install gives by accident.
START, WAIT, REFUSE = 75, 76, 77
#: A service that does not take a request within so many seconds is stuck.
TIME_TO_ACCEPT = 1.0
#: A task cannot be requeued. So long it waits for a service that restarts, or for a busy GPU.
TASK_PATIENCE = 60.0

#: The exit status, and the text for stdout and for stderr.
Answer = tuple[int, str, str]


def main(*arguments: str) -> int:
    """The arguments are those of `work.run`."""
    deadline = time.monotonic() + TASK_PATIENCE
    # Keep what a library prints out of the job's output.
    streams, null = (os.dup(1), os.dup(2)), os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    os.dup2(null, 2)
    while True:
        status, *texts = ask_service(arguments) or _work_alone(arguments)
        if arguments[0] != "task" or status != WAIT or time.monotonic() > deadline:
            break
        time.sleep(0.5)
    for stream, text in zip(streams, texts, strict=True):
        if text:
            os.write(stream, os.fsencode(f"{text}\n"))
    return status


def ask_service(arguments: tuple[str, ...]) -> Answer | None:
    """None if the service is absent, stuck or unwilling, or ends before it has answered."""
    _, host, run_dir, *_ = arguments
    sent = os.fsencode("\0".join([os.environ.get("SGE_ROOT", ""), *arguments])).hex()
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.settimeout(TIME_TO_ACCEPT)
        connection.connect(f"{run_dir}/{host.partition('.')[0]}/{SOCKET}")
        credentials = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
        if int.from_bytes(credentials[4:8], sys.byteorder) != 0:
            return None  # Only root's service may speak for the host.
        connection.sendall(b'{"want":"hook","arguments":"%s"}\n' % sent.encode())
        connection.recv(1)
        connection.settimeout(None)  # The service has a deadline of its own.
        status, stdout, stderr, _ = b"".join(iter(lambda: connection.recv(65536), b"")).split(b"\0")
    except (OSError, ValueError):
        return None
    finally:
        connection.close()
    return int(status), os.fsdecode(stdout), os.fsdecode(stderr)


def _work_alone(arguments: tuple[str, ...]) -> Answer:
    from loadsensors.hooks import work

    return work.run(work.Hook(*arguments))
