"""The modules of 0.6 and 0.7, which rename and infer each function as it is stored."""

import warnings
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from relaylite import formats, prelude
from relaylite.compat import eras
from relaylite.compat.stand_ins import StandIn
from relaylite.infer import infer_module
from relaylite.ir import module
from relaylite.ir.expr import Expr, Function, GlobalVar, as_expr
from relaylite.ir.op import Op
from relaylite.ir.renaming import fresh_binders
from relaylite.ir.traversal import free_vars, post_order
from relaylite.ir.types import GlobalTypeVar, TypeData
from relaylite.testing.running import entry_of

_mentions: WeakKeyDictionary[Function, set[str]] = WeakKeyDictionary()


class IRModule(module.IRModule, StandIn):
    """A module whose functions are typed as soon as the globals that they reach are defined."""

    @staticmethod
    def _accepts(value: Any) -> bool:
        return isinstance(value, module.IRModule)

    @property
    def entry_func(self) -> GlobalVar:
        return self.get_global_var("main") if "main" in self else GlobalVar("main")

    @entry_func.setter
    def entry_func(self, var: GlobalVar) -> None:
        """The entry is always `main`, which becomes a call of `var`."""
        if var.name_hint != "main":
            self["main"] = var

    def __setitem__(self, key: str | GlobalVar | GlobalTypeVar, value: Expr | TypeData) -> None:
        if isinstance(key, GlobalTypeVar) or isinstance(value, TypeData):
            super().__setitem__(key, value)
            return
        if isinstance(key, str):
            key = self.get_global_var(key) if key in self else GlobalVar(key)
        self._store_typed(key, fresh_binders(self._as_function(key, value)))

    def after_pass(self) -> None:
        functions = self.functions
        if all(name in self for function in functions.values() for name in _globals_in(function)):
            self._infer(functions)

    def _store_typed(self, var: GlobalVar, function: Function) -> None:
        """Infer `function` with the globals that it reaches. An error leaves the module alone."""
        reached, pending = {var.name_hint: (var, function)}, [function]
        while pending:
            for name in _globals_in(pending.pop()) - reached.keys():
                if name not in self:
                    self.define(var, function)
                    return
                reached[name] = self.get_global_var(name), self[name]
                pending.append(self[name])
        self._infer(dict(reached.values()))

    def _infer(self, functions: dict[GlobalVar, Function]) -> None:
        """Store typed copies of `functions`, which mention only each other."""
        part = module.IRModule(None, self.type_definitions).with_functions(functions)
        try:
            typed = infer_module(part, static_joins=eras.release() in eras.EAGER).functions_items()
        except BaseException:
            for known in filter(self.__contains__, functions):
                self.define(known, self[known])  # `part` has become their home
            raise
        for known, result in typed:
            self.define(known, result)


class Module(IRModule):
    """`relay.Module`, which also turns a stored function's free variables into parameters."""

    _accepts = IRModule._accepts

    def _as_function(self, name: str | GlobalVar, value: Expr) -> Function:
        if isinstance(value, GlobalVar):
            return super()._as_function(name, value)
        function = value if isinstance(value, Function) else Function([], as_expr(value))
        if not (free := free_vars(function)):
            return function
        listed = ", ".join(f"%{var.name_hint}" for var in free)
        warnings.warn(f"the free variables {listed} become parameters", stacklevel=3)
        params = [*function.params, *free]
        return Function(
            params, function.body, function.ret_type, function.type_params, function.attrs
        )


def _globals_in(function: Function) -> set[str]:
    if function not in _mentions:
        nodes = post_order(function)
        _mentions[function] = {node.name_hint for node in nodes if isinstance(node, GlobalVar)}
    return _mentions[function]


# Under the era switch, everything that makes a module makes an eager one.


def _new_module() -> IRModule:
    return Module() if eras.release() == "0.6" else IRModule()


def _eager(result: Any) -> Any:
    if not isinstance(result, module.IRModule):
        return result
    mod = _new_module()
    mod.update(result)
    mod.attrs = result.attrs
    return mod


def parse(*args: Any, **kwargs: Any) -> Any:
    return _eager(formats.parse(*args, **kwargs))


def fromtext(source: str, *args: Any, **kwargs: Any) -> Any:
    # `str` gives a header to every expression but an operator, and 0.6 read them all back.
    if eras.release() == "0.6" and (op := Op.find(source)):
        return op
    return _eager(formats.fromtext(source, *args, **kwargs))


class Prelude(prelude.Prelude):
    def __init__(self, mod: module.IRModule | None = None) -> None:
        super().__init__(_new_module() if mod is None else mod)


def run_opt_pass(
    expr: Expr, opt_pass: Callable[[module.IRModule], module.IRModule], import_prelude: bool = False
) -> Expr:
    mod = Prelude().mod if import_prelude else _new_module()
    whole = type(mod).from_expr(expr, mod.functions, mod.type_definitions)
    return entry_of(opt_pass(whole), expr)


def run_infer_type(expr: Expr) -> Expr:
    return run_opt_pass(expr, infer_module)
