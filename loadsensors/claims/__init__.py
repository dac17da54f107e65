"""What the author of a kind that hands things out needs. These names are public."""

from loadsensors.claims.contract import Claimer, Grant, Job, Needs, SharedPool, Stage
from loadsensors.claims.inventory import Inventory
from loadsensors.claims.items import Item
from loadsensors.errors import Busy, Refused
from loadsensors.gridengine.submission import Submission
from loadsensors.runtime.device_nodes import device_nodes

__all__ = [
    "Busy",
    "Claimer",
    "Grant",
    "Inventory",
    "Item",
    "Job",
    "Needs",
    "Refused",
    "SharedPool",
    "Stage",
    "Submission",
    "device_nodes",
]
