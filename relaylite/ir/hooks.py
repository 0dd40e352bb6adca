"""The node and module methods that need a later layer.

`relaylite._wiring` fills these in, so that `ir` itself imports nothing above it.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from relaylite.ir.expr import Expr
    from relaylite.ir.module import IRModule
    from relaylite.ir.types import Type

#: (node, show_meta_data, annotate) -> text with its header
astext: Callable[[Any, bool, Callable[[Any], object] | None], str]
#: node -> text without header or metadata
to_text: Callable[[Any], str]
#: expression or module -> a drawing for notebooks, or None if it cannot be drawn
to_svg: Callable[[Any], str | None]
#: Pickling goes through JSON, which keeps sharing and does not recurse.
save_json: Callable[[Any], str]
load_json: Callable[[str], Any]
types_equal: Callable[["Type", "Type"], bool]
infer_local: Callable[["Expr"], "Type"]
import_from_std: Callable[["IRModule", str], None]
#: (runner, a function's name, options) -> a function that times it, for legacy scripts
time_evaluator: Callable[..., Callable[..., Any]]
