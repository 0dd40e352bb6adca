"""Imported as `tvm` by a legacy program's child process, this puts the real faces in its place."""

import importlib
import os
import sys

from relaylite.compat import install
from relaylite.compat.children import ERA_VARIABLE

if __name__ == "tvm":
    del sys.modules["tvm"]
    install(os.environ.get(ERA_VARIABLE) or None)
    importlib.import_module("tvm")
