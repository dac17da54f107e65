"""Importing a library without an optional companion that it would load for nothing."""

import sys
from importlib import import_module
from typing import Any


def import_without(name: str, companion: str) -> Any:
    if name in sys.modules or companion in sys.modules:
        return import_module(name)
    sys.modules[companion] = None  # type: ignore[assignment]
    try:
        return import_module(name)
    finally:
        del sys.modules[companion]
        sys.modules.pop(name, None)  # Whoever imports it next gets a whole one.
