"""`add_nat_definitions`: the library nat.rly under the names that it had before 0.8."""

import re
from functools import cache
from importlib import resources

from relaylite.formats import parse
from relaylite.ir.module import IRModule
from relaylite.prelude import Prelude
from relaylite.prelude.libraries import library

__all__ = ["add_nat_definitions"]

_OLD_NAMES = {"zero": "z", "succ": "s", "nat_add": "add", "nat_double": "double"}
_FUNCTIONS = ("nat_add", "nat_double", "nat_nth", "nat_update", "nat_iterate")


@cache
def _old_library() -> IRModule:
    source = resources.files("relaylite.prelude").joinpath("nat.rly").read_text("utf-8")
    renamed = re.sub(r"\w+", lambda word: _OLD_NAMES.get(word[0], word[0]), source)
    return parse(renamed, "nat.rly", library("prelude.rly"))


def add_nat_definitions(prelude: Prelude) -> None:
    """Define `nat`, unless the module has it, and make its names attributes of `prelude`."""
    mod, source = prelude.mod, _old_library()
    header = source.get_global_type_var("nat")
    if header not in mod:
        mod[header] = source[header]
        for name in _FUNCTIONS:
            var = source.get_global_var(_OLD_NAMES.get(name, name))
            mod.define(var, source[var])
    vars(prelude).update(zip(("nat", "z", "s"), mod.get_type("nat"), strict=True))
    for name in _FUNCTIONS:
        old_name = _OLD_NAMES.get(name, name)
        setattr(prelude, old_name, mod.get_global_var(name if name in mod else old_name))
