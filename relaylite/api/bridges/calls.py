"""One call of a bridged function, seen as a function from flat tensors to flat arrays.

Note [Outputs that nothing used]
An output that the loss never used has no cotangent, given here as None. Zeros can stand for it,
unless its own derivative is infinite: `0 * inf` would then spoil the gradients. The forward half
ran before anyone knew, so the backward half tries zeros. Only if that gives a NaN does it start
again, on a program that leaves those outputs out.
"""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from relaylite.api.bridges.derivatives import Action, Differentiable, Typed, Wrt
from relaylite.api.data import Frozen
from relaylite.api.leaves import Nest
from relaylite.ir.types import TupleType
from relaylite.runtime.objects import EitherFloat

#: Takes a cotangent or None for each real output, and gives a gradient for each wanted input.
Backward = Callable[[Sequence[Any]], list[Any]]
#: Makes a derivative callable: on arrays, or on a framework's tensors to differentiate it again.
Runner = Callable[[Typed], Callable[..., Any]]
_USED = object()


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic | float) or type(value) in (int, bool)


class Call:
    """The *inputs* are the framework's tensors in the arguments, and the *outputs* all arrays and
    numbers in the result. `wanted` says for each input whether to differentiate by it.

    A call keeps no input, since the framework decides how long those live.
    """

    #: Set by the first run: the code that suits the arguments, the result around its outputs,
    #: and the positions of the outputs that are floats.
    typed: Typed
    result: Nest
    real: list[int]

    def __init__(
        self,
        function: Differentiable,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        tensor_class: type,
    ) -> None:
        self._function, self._tensor_class = function, tensor_class
        self._is_started = False
        self._nests: list[Nest] = []
        self._is_input: list[bool] = []  # for each hole
        self._arguments_of: list[int] = []  # for each input
        #: In the state that they had before the first run, so that another repeats its draws.
        self.generators: list[Any] = []
        values, self._keywords = function.ordered(args, kwargs)
        self._given = self._add_arguments(values)

    def _add_arguments(self, values: Sequence[Any]) -> list[Any]:
        """Gives the tensors and the generators that were in them."""
        chosen, given = (self._tensor_class, np.random.Generator), []
        for value in values:
            nest = Nest(value, lambda part: isinstance(part, chosen))
            for leaf in nest.taken():
                given.append(leaf)
                self._is_input.append(isinstance(leaf, self._tensor_class))
                if self._is_input[-1]:
                    self._arguments_of.append(len(self._nests))
                else:
                    self.generators.append(leaf)
            self._nests.append(nest)
        return given

    def taken_inputs(self) -> list[Any]:
        given, self._given = self._given, []
        return [leaf for leaf in given if isinstance(leaf, self._tensor_class)]

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        return self.outputs_of(self.attempt(inputs, lambda typed, args: typed.run(*args)))

    def forward(self, inputs: Sequence[Any], wanted: Sequence[bool]) -> tuple[list[Any], Backward]:
        """The outputs, and the backward half, which can be called once."""
        wrt = self._wrt(wanted)
        value, rest = self.attempt(inputs, lambda typed, args: typed.halves(wrt).run(*args))

        def backward(cotangents: Sequence[Any]) -> list[Any]:
            gradients = self._picked(rest(self._seed(cotangents)), wanted)
            if any(dy is None for dy in cotangents) and any(np.isnan(dx).any() for dx in gradients):
                return self.pulled(lambda typed: typed.run, inputs, wanted, cotangents)
            return gradients

        return self.outputs_of(value), backward

    def pulled(
        self, run: Runner, inputs: Sequence[Any], wanted: Sequence[bool], cotangents: Sequence[Any]
    ) -> list[Any]:
        """What the backward half gives, from a run of its own."""
        typed, seed = self.typed, self._seed(cotangents)
        if any(dy is None for dy in cotangents):
            paths, seed = self._used_parts(seed, cotangents)
            typed = typed.parts(paths)
        _, gradients = run(typed.vjp(self._wrt(wanted)))(*self._arguments(inputs), seed)
        return self._picked(gradients, wanted)

    def _used_parts(self, seed: Any, cotangents: Sequence[Any]) -> tuple[Any, tuple[Any, ...]]:
        """The paths through the result's tuples that lead to a used output, and `seed` at each."""
        used = {n for n, dy in zip(self.real, cotangents, strict=True) if dy is not None}
        marks = self.result.filled(_USED if n in used else None for n in range(self.result.holes))
        found = {}
        waiting: list[tuple[Any, ...]] = [((), self.typed.result, seed, marks)]
        while waiting:
            path, form, part, marked = waiting.pop()
            if isinstance(form.type, TupleType) and form.type.fields:
                case, fields = form.split(part)
                inside = zip(case.forms, fields, form.split(marked)[1], strict=True)
                waiting += [((*path, n), *each) for n, each in enumerate(inside)]
            elif Nest(marked, lambda leaf: leaf is _USED).holes:
                found[path] = part
        return tuple(found), tuple(found.values())

    def pushed(
        self, run: Runner, inputs: Sequence[Any], wanted: Sequence[bool], tangents: Sequence[Any]
    ) -> list[Any]:
        """A tangent for each real output, from one for each wanted input."""
        wrt, given = self._wrt(wanted), iter(tangents)
        zeros = (np.zeros(x.shape, x.dtype) for x in inputs)
        moves = [next(given) if want else zero for want, zero in zip(wanted, zeros, strict=True)]
        leaves = self._leaves(moves, self.generators and copy.deepcopy(self.generators))
        directions = [nest.filled(leaves, _zeroed) for nest in self._nests]
        derivative = run(self.typed.jvp(wrt))
        _, tangent = derivative(*self._arguments(inputs), *(directions[n] for n in wrt))
        found = self.result.picked_from(tangent)
        return [found[position] for position in self.real]

    def attempt(self, inputs: Sequence[Any], action: Action) -> Any:
        """`action` on the code that suits these inputs, and on the arguments that they make."""
        if self._is_started:
            return action(self.typed, self._arguments(inputs))
        leaves = self._leaves(inputs, self.generators)
        args = [nest.filled(leaves) for nest in self._nests]

        def start(typed: Typed, values: Sequence[Any]) -> Any:
            further = Nest(values[len(args) :], lambda x: isinstance(x, np.random.Generator))
            drawing = [*self.generators, *further.taken()]
            undrawn = drawing and copy.deepcopy(drawing)
            outcome = action(typed, values)  # If this does not fit, another version is tried.
            self._add_arguments(values[len(args) :])
            self.typed, self.generators, self._is_started = typed, undrawn, True
            return outcome

        return self._function.attempt((args, self._keywords), start)

    def outputs_of(self, value: Any) -> list[Any]:
        result = Nest(value, _is_numeric)
        leaves = result.taken()
        outputs = [np.asarray(leaf) for leaf in leaves]
        self.result = result
        self.real = [n for n, output in enumerate(outputs) if output.dtype.kind == "f"]
        # The cotangent has the result's type, so it holds the integers too.
        self._classes, self._whole = [*map(type, leaves)], leaves
        for position in self.real:
            leaves[position] = outputs[position].shape, outputs[position].dtype
        return outputs

    def _leaves(self, inputs: Sequence[Any], generators: Sequence[Any]) -> Iterator[Any]:
        tensors, others = map(self._as_argument, inputs), iter(generators)
        return (next(tensors if is_input else others) for is_input in self._is_input)

    def _as_argument(self, x: Any) -> Any:
        """A tensor of rank 0 goes in as a NumPy scalar, as it would come out of NumPy."""
        if type(x) is not np.ndarray or x.shape:
            return x
        return EitherFloat(x) if isinstance(self._function, Typed) and x.dtype == float else x[()]

    def _arguments(self, inputs: Sequence[Any]) -> list[Any]:
        leaves = self._leaves(inputs, self.generators and copy.deepcopy(self.generators))
        return [nest.filled(leaves) for nest in self._nests]

    def _wrt(self, wanted: Sequence[bool]) -> Wrt:
        return tuple({n: None for n, want in zip(self._arguments_of, wanted, strict=True) if want})

    def _seed(self, cotangents: Sequence[Any]) -> Any:
        leaves = list(self._whole)
        for position, x in zip(self.real, cotangents, strict=True):
            cls, x = self._classes[position], np.zeros(*leaves[position]) if x is None else x
            leaves[position] = cls(x) if type(x) is np.ndarray and cls is not np.ndarray else x
        return self.result.filled(leaves)

    def _picked(self, gradients: Sequence[Any], wanted: Sequence[bool]) -> list[Any]:
        by_argument = dict(zip(self._wrt(wanted), gradients, strict=True))
        holes: list[Any] = []
        for n, nest in enumerate(self._nests):
            holes += nest.picked_from(by_argument[n]) if n in by_argument else [None] * nest.holes
        found = (leaf for leaf, is_input in zip(holes, self._is_input, strict=True) if is_input)
        return [leaf for leaf, want in zip(found, wanted, strict=True) if want]


def _zeroed(value: Any) -> Any:
    """The tangent of a constant."""
    nest = Nest(value, lambda part: _is_numeric(part) or isinstance(part, Frozen))
    return nest.filled(
        _zeroed(x._value) if isinstance(x, Frozen) else _zero(x) for x in nest.taken()
    )


def _zero(leaf: Any) -> Any:
    return np.zeros_like(leaf) if isinstance(leaf, np.ndarray) else type(leaf)(0)
