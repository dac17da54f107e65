"""Files that several processes share: whole writes, locks, and versioned records."""

import ctypes
import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from loadsensors.errors import Error

T = TypeVar("T")
#: What one job needs in `run_dir`, with some to spare.
LEAST_ROOM, LEAST_INODES = 32 * 1024, 8

_setfsuid = ctypes.CDLL(None).setfsuid


def write_whole(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Readers see the old content or the new, and if it is `durable`, after a crash too."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.unlink(missing_ok=True)
    try:
        with draft.open("xb") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(content)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def make_folder(path: Path) -> Path:
    """One that every user may read, whatever the umask."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        path.chmod(0o755)
    return path


def is_in_memory(path: Path) -> bool:
    import psutil  # The hooks have no use for it.

    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    real = path.resolve()
    return next((mounts[at] for at in (real, *real.parents) if at in mounts), "") in (
        "tmpfs",
        "ramfs",
    )


def why_unwritable(folder: Path) -> str | None:
    """Why not even root could add a small file. Nothing for a folder that is not there."""
    with suppress(FileNotFoundError):
        found = os.statvfs(folder)
        if found.f_flag & os.ST_RDONLY:
            return f"{folder} is read-only"
        has_no_space = found.f_blocks and found.f_bfree * found.f_frsize < LEAST_ROOM
        if has_no_space or (found.f_files and found.f_ffree < LEAST_INODES):
            return f"{folder} is full"
    return None


@contextmanager
def locked(path: Path, busy: str | None = None, *, shared: bool = False) -> Iterator[int]:
    """Hold a lock that ends with this process. Waits for it, unless given a `busy` message."""
    # Not readable by others, who could otherwise hold it for ever.
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        try:
            kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
            fcntl.flock(descriptor, kind | (fcntl.LOCK_NB if busy else 0))
        except BlockingIOError:
            raise Error(busy) from None
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def as_owner_of(path: Path) -> Iterator[None]:
    """For root, who may have no rights on NFS. For a missing file, its folder's owner.

    Only this thread changes. With `seteuid`, the other threads would lose root's rights too.
    """
    if os.geteuid():
        yield
        return
    try:
        owner = path.stat().st_uid
    except FileNotFoundError:
        owner = (path := path.parent).stat().st_uid
    before = _setfsuid(owner)
    try:
        yield
    except PermissionError as error:
        if owner == 0:
            cure = f"If NFS squashes root, chown {path.absolute()} to Grid Engine's admin user"
            error.strerror = f"{error.strerror}. {cure}"
        raise
    finally:
        _setfsuid(before)


@contextmanager
def locked_as_owner(path: Path, busy: str | None = None, *, shared: bool = False) -> Iterator[None]:
    """A lock in a folder of the admin user's, who must be able to take it after root."""
    with ExitStack() as stack:
        with as_owner_of(path):
            stack.enter_context(locked(path, busy, shared=shared))
        yield


def remove_as_owner(path: Path) -> None:
    """From a folder of the admin user's. The file need not be there."""
    with as_owner_of(path.parent):
        path.unlink(missing_ok=True)


class _Versioned(msgspec.Struct):
    version: int


def read_record(path: Path, kind: type[T], version: int) -> T | None:
    """A JSON file with a `version`, or None if there is no such file."""
    try:
        content = path.read_bytes()
        found = msgspec.json.decode(content, type=_Versioned).version
        if found > version:
            raise Error(f"{path} has format {found}, from a newer loadsensors; upgrade this one")
        return msgspec.json.decode(content, type=kind)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise Error(f"{path} is damaged: {error}") from None


def write_record(path: Path, record: object, *, durable: bool = True) -> None:
    write_whole(path, msgspec.json.format(msgspec.json.encode(record)) + b"\n", durable=durable)
