"""Gives Relax's nodes the names that 0.19 had for their fields. Importing this is enough."""

from collections.abc import Callable
from functools import wraps
from operator import attrgetter
from typing import Any

from relaylite import relax

#: class -> old name -> today's name, both as an attribute and as the constructor's keyword
_RENAMED: dict[type, dict[str, str]] = {
    relax.Expr: {"struct_info": "ty", "struct_info_": "ty"},
    relax.Var: {"name_hint": "name", "struct_info": "ty"},
    relax.Function: {"ret_struct_info": "ret_ty"},
    relax.MatchCast: {"struct_info": "ty"},
}


def _taking_old_keywords(init: Callable[..., None], renamed: dict[str, str]) -> Any:
    @wraps(init)
    def adapted(*args: Any, **keywords: Any) -> None:
        init(*args, **{renamed.get(key, key): value for key, value in keywords.items()})

    return adapted


for _kind, _names in _RENAMED.items():
    for _old, _new in _names.items():
        setattr(_kind, _old, property(attrgetter(_new)))
    if "__init__" in vars(_kind):
        _kind.__init__ = _taking_old_keywords(vars(_kind)["__init__"], _names)  # type: ignore[misc]
