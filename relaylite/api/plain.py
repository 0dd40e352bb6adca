"""The spelling of `compile`: results are NumPy arrays, tuples, lists and `Data`."""

from typing import Any

import numpy as np

from relaylite.api.data import data_class
from relaylite.infer.diagnostics import describe
from relaylite.ir.expr import Constructor
from relaylite.ir.tensor import Array
from relaylite.runtime.arguments import as_tensor
from relaylite.runtime.forms import Build, FunctionForm, Spelling, TensorForm
from relaylite.runtime.values import Closure


class ArrayForm(TensorForm):
    def take(self, value: Any) -> Array:
        # A NumPy scalar adapts as a Python number does: `rng.integers` gives int64.
        return as_tensor(value.item() if isinstance(value, np.generic) else value, self.type)

    def give(self, array: Array) -> Any:
        return array


class PlainClosure:
    """A function that a program returned. It takes and gives plain values, and can go back in."""

    def __init__(self, closure: Closure) -> None:
        self.closure, self.checked_type = closure, closure.checked_type
        self._spelling = Plain(closure.program.spelling.mod)

    def __call__(self, *args: Any) -> Any:
        return self.closure.program.call_closure(self.closure, args, self._spelling)

    def __repr__(self) -> str:
        return f"<closure {describe(self.checked_type)}>"


class _PlainFunctionForm(FunctionForm):
    def take(self, value: Any) -> Any:
        return super().take(value.closure if isinstance(value, PlainClosure) else value)

    def give(self, closure: Any) -> Any:
        return PlainClosure(closure)


class Plain(Spelling):
    tensor_form, function_form = ArrayForm, _PlainFunctionForm
    build_tuple, build_list = tuple, list

    def builder(self, constructor: Constructor) -> Build:
        made = data_class(constructor.name_hint)
        return lambda fields: made(*fields)
