"""XID errors after which a GPU needs nothing, by the immediate action in NVIDIA's Xid Catalog."""

from loadsensors.text import ranges

_RESTART_APP = (
    "8 11 13 25 31 32 [39-41] 60 [68-72] [75-77] 80 [82-86] 88 89 94 [96-105] [126-135] 139"
)
_IGNORE = "37 38 43 44 63 66 67 92 93 106 107 121 137 141 147 148 152 153 157 [160-165]"
#: A killed program, or the wake of another XID, which then counts itself.
_CLEAN_UP = "45"

HARMLESS = tuple(sorted(map(int, ranges.expand(f"{_RESTART_APP} {_IGNORE} {_CLEAN_UP}"))))


#: What these need depends on details that NVML's event lacks: NVLink errors, and the notice that
#: the recovery action has changed. They count only with a driver that has no recovery action.
LEFT_TO_DRIVER = (144, 145, 146, 149, 150, 154)
