"""An outside scheduler. A site's policy needs only the names here."""

from loadsensors.qos.policy import Job, Order, Running, earliest_deadline_first

__all__ = ["Job", "Order", "Running", "earliest_deadline_first"]
