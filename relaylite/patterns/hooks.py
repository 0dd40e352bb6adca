"""The methods of patterns that need a later module. The package's `__init__` fills these in."""

from collections.abc import Callable
from typing import Any

from relaylite.ir.expr import Expr

match: Callable[[Any, Expr], bool]
partition: Callable[[Any, Expr, Any, Any], Expr]
