"""Carries the `tvm` spelling into the Python processes that a legacy program starts.

This folder goes on their path. Its `tvm.py` installs the spelling when they first import it.
"""

import os
import sys

ERA_VARIABLE = "RELAYLITE_ERA"


def pass_on(era: str | None) -> None:
    """Have child processes find `tvm`, and any pytest from now on load its plugin."""
    folder = os.path.dirname(__file__)
    sys.path.insert(1, folder)  # which multiprocessing copies
    os.environ[ERA_VARIABLE] = era or ""
    _add_to("PYTHONPATH", folder, os.pathsep)
    _add_to("PYTEST_PLUGINS", "relaylite.compat.pytest_plugin", ",")


def _add_to(variable: str, item: str, separator: str) -> None:
    items = [old for old in os.environ.get(variable, "").split(separator) if old and old != item]
    os.environ[variable] = separator.join([*items, item])
