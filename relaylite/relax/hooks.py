"""The methods of nodes and types that need a later module of this package.

The package's `__init__` fills these in, so that no module imports one that is built on it.
"""

from collections.abc import Callable
from typing import Any

#: (node or module, show_meta) -> script text
to_script: Callable[[Any, bool], str]
#: Pickling goes through script text.
from_source: Callable[[str], Any]
#: sizes -> a `ShapeExpr`
shape_literal: Callable[[Any], Any]
