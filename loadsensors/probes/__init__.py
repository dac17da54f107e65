"""What a probe's author needs. These names are public and stay as they are."""

from loadsensors.errors import ProbeError
from loadsensors.options import CommandLine, Count, Doc, Duration, OptionError, Size
from loadsensors.probes.base import Probe
from loadsensors.readings import (
    BOOL,
    DOUBLE,
    INT,
    MEMORY,
    STRING,
    TIME,
    Complex,
    Fault,
    Reading,
    ValueType,
)

__all__ = [
    "BOOL",
    "DOUBLE",
    "INT",
    "MEMORY",
    "STRING",
    "TIME",
    "CommandLine",
    "Complex",
    "Count",
    "Doc",
    "Duration",
    "Fault",
    "OptionError",
    "Probe",
    "ProbeError",
    "Reading",
    "Size",
    "ValueType",
]
