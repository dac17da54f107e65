"""The `cell_server` section."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from loadsensors.cells.pools import Pool
from loadsensors.config import sections, source
from loadsensors.config.convert import build, convert
from loadsensors.config.document import Entry
from loadsensors.options import Doc, OptionError, Parse
from loadsensors.runtime.sockets import parse_address

if TYPE_CHECKING:
    from loadsensors.cells.client import Client
    from loadsensors.cells.transport import Transport


def _url(text: str) -> str:
    from loadsensors.cells.transport import check_url

    return check_url(text)


def _listener(text: str) -> str:
    if not text.startswith("unix:/"):
        try:
            parse_address(text)
        except ValueError:
            raise ValueError("expected unix:/PATH or HOST:PORT") from None
    return text


@dataclass(kw_only=True)
class Tls:
    certificate: Annotated[Path, Doc("The server's, in PEM, with any intermediate ones after it.")]
    key: Annotated[Path, Doc("Its private key, which only the server reads.")]
    ca: Annotated[
        Path | None, Doc("What clients verify it by. Default: the system's, and `certificate`.")
    ] = None


@dataclass(kw_only=True)
class CellServer:
    pools: Annotated[dict[str, Pool], Doc("Each key is a pool's name, and its complex's.")] = field(
        default_factory=dict
    )
    default_pool: Annotated[
        str | None, Doc("The pool of a command that names none. Default: the only pool.")
    ] = None
    url: Annotated[
        str, Parse(_url, "URL"), Doc("How clients reach it. Default: the last of `listen`.")
    ] = ""
    listen: Annotated[
        tuple[Annotated[str, Parse(_listener, "address")], ...],
        Doc("`unix:/PATH` and `HOST:PORT`. Default: cells.sock in `run_dir`."),
    ] = ()
    database: Annotated[
        Path | None, Doc("The ledger, on a local disk. Default: cells.db in `state_dir`.")
    ] = None
    managers: Annotated[
        tuple[str, ...],
        Doc("Users who, like root, may drain, release any lease, and run the server."),
    ] = ()
    munge_socket: Annotated[Path | None, Doc("Where munged listens. Default: MUNGE's own.")] = None
    tls: Annotated[Tls | None, Doc("Serve HTTPS on each HOST:PORT.")] = None

    @property
    def ca_file(self) -> str | None:
        if self.tls and not self.tls.ca:
            return str(self.tls.certificate) if os.access(self.tls.certificate, os.R_OK) else None
        return str(self.tls.ca) if self.tls else None

    def is_manager(self, user: str) -> bool:
        return user == "root" or user in self.managers

    def check(self) -> None:
        last = self.listen[-1] if self.listen else ""
        if not self.url and last.startswith(("0.0.0.0:", "[::]:")):
            raise OptionError("listen", f"clients cannot connect to {last}, so set `url` too")

    def client(self, pool: str | None, timeout: float) -> "Client":
        """One that does not wait for a server that is away."""
        from loadsensors.cells.client import Client

        munged = str(self.munge_socket or "")
        return Client(
            self.url,
            pool,
            timeout=timeout,
            patience=0,
            munge_socket=munged,
            server_users=self.managers,
            ca_file=self.ca_file,
        )

    def transport(self, timeout: float, patience: float) -> "Transport":
        from loadsensors.cells.transport import Transport

        return Transport(
            self.url, timeout, patience, str(self.munge_socket or ""), self.managers, self.ca_file
        )

    def fill_in(self, run_dir: Path) -> None:
        own_socket = self.url if self.url.startswith("unix:") else f"unix:{run_dir}/cells.sock"
        self.listen = self.listen or (own_socket,)
        last = self.listen[-1]
        self.url = self.url or (
            last if last.startswith("unix:") else f"http{'s' * bool(self.tls)}://{last}"
        )


def for_client(path: Path | None) -> CellServer:
    """Only how to reach the server. Loading pools and probes would double a command's time."""
    path = path or source.locate()
    entries: dict[str, Entry] = {}
    if path:
        entries, faults = sections.read(source.content_of(path), str(path))
        faults.require("cell_server")
    server = CellServer()
    if "cell_server" in entries:
        server = build(CellServer, entries["cell_server"], skip={"pools"})
    run_dir = entries.get("run_dir")
    server.fill_in(convert(Path, run_dir) if run_dir and not run_dir.is_empty else source.RUN_DIR)
    return server
