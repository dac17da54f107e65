from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from loadsensors.options import Doc, Duration


@dataclass(kw_only=True)
class Recorded:
    """The options of a probe whose use is recorded."""

    usage_dir: Annotated[
        Path | None,
        Doc("A shared folder for `usage`. Default: loadsensors-usage in the cell's `common`."),
    ] = None
    keep_usage: Annotated[Duration, Doc("Months that are older are deleted from there.")] = (
        400 * 86400
    )
