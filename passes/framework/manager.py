"""Passes as objects, and `Sequential`, which runs several under the current `PassContext`.

A pass that is called directly always runs, without its prerequisites. Instruments see every
`Pass` that runs; a pass that calls plain functions for its inner steps keeps those to itself.
"""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, overload

from relaylite.infer import infer_module
from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Expr, Function, GlobalVar
from relaylite.ir.module import IRModule
from relaylite.passes.framework.context import PassContext
from relaylite.passes.framework.instruments import PassInfo, mixed_with

ModuleTransform = Callable[[IRModule, PassContext], IRModule]
FunctionTransform = Callable[[Function, IRModule, PassContext], Function]
_Constructor = TypeVar("_Constructor", bound=Callable[..., "Pass"])

_constructors: dict[str, Callable[[], "Pass"]] = {}


class Pass:
    """A transformation from module to module. Call it on a module to run it."""

    info: PassInfo

    def __call__(self, mod: IRModule) -> IRModule:
        if not isinstance(mod, IRModule):
            raise TypeError(
                f"{self.info.name}: expected an IRModule, got {type(mod).__name__}; "
                "IRModule.from_expr makes one from an expression"
            )
        context = PassContext.current()
        trace = None if isinstance(self, Sequential) else context.trace
        if trace:
            trace(mod, self.info, True)
        result = self._run_watched(mod, context)
        if trace:
            trace(result, self.info, False)
        return result

    def _run_watched(self, mod: IRModule, context: PassContext) -> IRModule:
        if self.info.name not in context.required_pass:
            # Every instrument is asked, even after one has refused.
            votes = [instrument.should_run(mod, self.info) for instrument in context.instruments]
            if not all(votes):
                return mod
        for instrument in context.instruments:
            instrument.run_before_pass(mod, self.info)
        result = self._run_pass(mod, context)
        for instrument in context.instruments:
            instrument.run_after_pass(result, self.info)
        return result

    def _run_pass(self, mod: IRModule, context: PassContext) -> IRModule:
        raise NotImplementedError

    def astext(self, show_meta_data: bool = True) -> str:
        return str(self)

    def __repr__(self) -> str:
        return f"<pass {self.info.name} at level {self.info.opt_level}>"


class ModulePass(Pass):
    """A pass that sees the whole module. `module_pass` makes one."""

    transform_module: ModuleTransform

    def _run_pass(self, mod: IRModule, context: PassContext) -> IRModule:
        result: IRModule = _checked(self.transform_module(mod, context), IRModule, self.info)
        result.after_pass()
        return result


class FunctionPass(Pass):
    """A pass that rewrites each function and then infers types. `function_pass` makes one."""

    transform_function: FunctionTransform

    def _run_pass(self, mod: IRModule, context: PassContext) -> IRModule:
        return InferType()._run_watched(self._transform_functions(mod, context), context)

    def _transform_functions(self, mod: IRModule, context: PassContext) -> IRModule:
        working = mod.clone()  # the transform may add definitions to the module that it is given
        rewritten = {
            var: _checked(self.transform_function(function, working, context), Function, self.info)
            for var, function in mod.functions_items()
            if is_optimizable(function)
        }
        return working.with_functions(rewritten)


class BuiltInFunctionPass(FunctionPass):
    """A function pass that is given the whole module, so that it can type and analyse it once."""

    def __init__(self, transform: Callable[[IRModule], IRModule], info: PassInfo) -> None:
        self._transform = transform
        self.info = info

    def _transform_functions(self, mod: IRModule, context: PassContext) -> IRModule:
        return self._transform(mod)


class Sequential(Pass):
    """Runs those of `passes` that the context enables, each after its prerequisites."""

    def __init__(
        self,
        passes: Iterable[Pass] | None = None,
        opt_level: int = 0,
        name: str = "sequential",
        required: Iterable[str] | None = None,
        traceable: bool = False,
    ) -> None:
        if not isinstance(passes, Iterable | None):
            raise TypeError(f"Sequential: expected a list of passes, got {passes!r}")
        self.info = PassInfo(opt_level, name, required, traceable)
        self.passes = list(passes or ())
        for step in self.passes:
            if not isinstance(step, Pass):
                advice = ": call it to get the pass" if step in _constructors.values() else ""
                raise TypeError(f"Sequential: expected a pass, got {step!r}{advice}")

    def _run_pass(self, mod: IRModule, context: PassContext) -> IRModule:
        for step in self.passes:
            if context.enables(step.info):
                for name in step.info.required:
                    mod = pass_named(name)._run_watched(mod, context)
                mod = step(mod)
        return mod

    def __iter__(self) -> Iterator[Pass]:
        return iter(self.passes)

    def __repr__(self) -> str:
        steps = ", ".join(step.info.name for step in self.passes)
        return f"<pass {self.info.name} at level {self.info.opt_level}: {steps}>"


def is_optimizable(function: Function) -> bool:
    """Whether function passes may touch `function`: its attributes can ask them not to."""
    return not any(function.attrs.get(key) for key in ("SkipOptimization", "Compiler", "Extern"))


def is_sealed(node: Expr) -> bool:
    """Whether `node` is a function that stands for one kernel, which passes must leave whole."""
    if not (isinstance(node, Function) and node.attrs):
        return False
    return bool(node.attrs.get("Primitive")) or not is_optimizable(node)


def map_functions(mod: IRModule, transform: Callable[[GlobalVar], Expr]) -> IRModule:
    """A copy of `mod` in which each function that passes may touch is `transform(its global)`."""
    rewritten = {}
    for var, function in mod.functions_items():
        if is_optimizable(function):
            result = transform(var)
            assert isinstance(result, Function)
            rewritten[var] = result
    return mod.with_functions(rewritten)


def _checked(result: Any, kind: type, info: PassInfo) -> Any:
    if not isinstance(result, kind):
        raise TypeError(f"{info.name} must return {kind.__name__}, got {type(result).__name__}")
    return result


# Making passes


@overload
def module_pass(
    pass_func: ModuleTransform,
    opt_level: int,
    name: str | None = None,
    required: Iterable[str] | None = None,
    traceable: bool = False,
) -> ModulePass: ...
@overload
def module_pass(
    pass_func: type | None = None,
    opt_level: int | None = None,
    name: str | None = None,
    required: Iterable[str] | None = None,
    traceable: bool = False,
) -> Any: ...
def module_pass(
    pass_func: Any = None,
    opt_level: int | None = None,
    name: str | None = None,
    required: Iterable[str] | None = None,
    traceable: bool = False,
) -> Any:
    """A pass from a function `(mod, ctx)`, or a class of passes from a class that has
    `transform_module`. Without `pass_func` it is a decorator."""
    decorate = _decorator(ModulePass, "transform_module", opt_level, name, required, traceable)
    return decorate if pass_func is None else decorate(pass_func)


@overload
def function_pass(
    pass_func: FunctionTransform,
    opt_level: int,
    name: str | None = None,
    required: Iterable[str] | None = None,
    traceable: bool = False,
) -> FunctionPass: ...
@overload
def function_pass(
    pass_func: type | None = None,
    opt_level: int | None = None,
    name: str | None = None,
    required: Iterable[str] | None = None,
    traceable: bool = False,
) -> Any: ...
def function_pass(
    pass_func: Any = None,
    opt_level: int | None = None,
    name: str | None = None,
    required: Iterable[str] | None = None,
    traceable: bool = False,
) -> Any:
    """A pass from a function `(func, mod, ctx)`, or a class of passes from a class that has
    `transform_function`. Without `pass_func` it is a decorator."""
    decorate = _decorator(FunctionPass, "transform_function", opt_level, name, required, traceable)
    return decorate if pass_func is None else decorate(pass_func)


def _decorator(
    kind: type[Pass],
    method: str,
    opt_level: int | None,
    name: str | None,
    required: Iterable[str] | None,
    traceable: bool,
) -> Callable[[Any], Any]:
    if opt_level is None:
        raise ValueError(f"a {kind.__name__} needs an opt_level")

    def decorate(source: Any) -> Any:
        if not callable(getattr(source, method, None) if isinstance(source, type) else source):
            raise TypeError(f"expected a function or a class with {method}, got {source!r}")
        own_name = getattr(source, "__name__", type(source).__name__)
        info = PassInfo(opt_level, name or own_name, required, traceable)
        if isinstance(source, type):
            return mixed_with(source, kind, info=info)
        made = kind()
        made.info = info
        setattr(made, method, source)
        return made

    return decorate


def register_pass(constructor: _Constructor) -> _Constructor:
    """Let `pass_named`, and so a pass's `required` list, find a constructor that needs no
    argument: by its own name, and by that of the pass it makes."""
    _constructors[constructor.__name__] = constructor
    return constructor


def pass_named(name: str) -> Pass:
    """The registered pass of that name, with its default options."""
    wanted = name.rpartition(".")[2]
    if wanted in _constructors:
        return _constructors[wanted]()
    for constructor in _constructors.values():
        if (made := constructor()).info.name == wanted:
            return made
    raise RelayError(f"unknown pass {name!r}: expected one of {', '.join(sorted(_constructors))}")


@register_pass
def InferType() -> ModulePass:
    """Check the module, and fill in every annotation and `checked_type`."""
    return module_pass(lambda mod, _: infer_module(mod), 0, "InferType")


@register_pass
def PrintIR(header: str = "", show_meta_data: bool = False) -> ModulePass:
    """Write the module to standard error, and change nothing."""

    def print_module(mod: IRModule, _: PassContext) -> IRModule:
        print(f"PrintIR({header}):\n{mod.astext(show_meta_data)}", file=sys.stderr)
        return mod

    return module_pass(print_module, 0, "PrintIR")


def ApplyPassToFunction(
    transform: Pass, func_name_regex: str, error_if_no_function_matches_regex: bool = False
) -> ModulePass:
    """Run `transform`, but keep as it was each function whose whole name does not match."""
    selects = re.compile(func_name_regex).fullmatch

    def apply(mod: IRModule, _: PassContext) -> IRModule:
        others = {var: f for var, f in mod.functions_items() if not selects(var.name_hint)}
        if error_if_no_function_matches_regex and len(others) == len(mod.functions):
            raise RelayError(f"ApplyPassToFunction: no function matches {func_name_regex!r}")
        return transform(mod).with_functions(others)

    return module_pass(apply, 0, f"ApplyPassTo{func_name_regex}")
