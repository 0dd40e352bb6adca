"""Carries the `tvm` spelling into the Python processes that a legacy program starts.

This folder goes on their path. Its modules install the spelling when they are first imported.
"""

import importlib
import os
import sys

from relaylite.compat import install

_ERA_VARIABLE = "RELAYLITE_ERA"


def pass_on(era: str | None) -> None:
    """Have child processes find `tvm`, and any pytest from now on load its plugin."""
    folder = os.path.dirname(__file__)
    sys.path.insert(1, folder)  # which multiprocessing copies
    os.environ[_ERA_VARIABLE] = era or ""
    _prepend("PYTHONPATH", folder, os.pathsep)  # ahead of a real TVM
    _prepend("PYTEST_PLUGINS", "relaylite.compat.pytest_plugin", ",")


def take_over(name: str) -> None:
    """Replace the module `name`, which is being imported from this folder, by the legacy one."""
    if "." not in name:
        del sys.modules[name]
        install(os.environ.get(_ERA_VARIABLE) or None)
        importlib.import_module(name)


def _prepend(variable: str, item: str, separator: str) -> None:
    items = [old for old in os.environ.get(variable, "").split(separator) if old and old != item]
    os.environ[variable] = separator.join([item, *items])
