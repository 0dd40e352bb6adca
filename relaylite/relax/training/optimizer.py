"""Optimizers. Each gives a pure function from (params, gradients, state) to (params, state).

The state is a tuple: a step count, then the optimizer's own scalars, then each kind of
per-parameter tensor for all the parameters in turn.
"""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any, Self, cast

import numpy as np

from relaylite.ir.dims import is_static
from relaylite.ir.errors import RelayError
from relaylite.ir.tensor import NDArray, array
from relaylite.relax import op
from relaylite.relax.block_builder import BlockBuilder, emit
from relaylite.relax.errors import InvalidArgument
from relaylite.relax.expr import Constant, Expr, Function, Var, const
from relaylite.relax.modules import relax_function
from relaylite.relax.types import TensorType, TupleType

__all__ = ["SGD", "Adam", "MomentumSGD", "Optimizer"]


class Optimizer:
    """The base of the optimizers. `init` sets `param_list`, `dtype` and the first `state`."""

    #: The names of the tensors that are kept for each parameter.
    _slots: tuple[str, ...] = ()
    #: The factors by which scalars of the state, which start at 1, shrink at each step.
    _decays: Sequence[float] = ()
    #: Whether the state and the arithmetic are float32 for parameters of float16.
    _widens = False
    weight_decay = 0.0

    def __init__(self, name: str) -> None:
        self.name = name
        self.param_list: list[Var] = []
        self.dtype: str | None = None
        self.state: tuple[NDArray, ...] | None = None

    def init(self, params: Var | Iterable[Var]) -> Self:
        """Choose the parameters: distinct float tensors of one dtype and of static shapes."""
        is_several = isinstance(params, Iterable) and not isinstance(params, Expr)
        listed: list[Any] = list(params) if is_several else [params]
        types: list[Any] = [_parameter_type(param) for param in listed]
        dtypes = sorted({str(ty.dtype) for ty in types})
        if len(dtypes) != 1:
            raise InvalidArgument(f"{self.name}: expected parameters of one dtype, got {dtypes}")
        if len(set(listed)) != len(listed):
            raise InvalidArgument(f"{self.name}: a parameter is listed twice")
        self.param_list, self.dtype = listed, dtypes[0]
        scalars = [np.ones((), self._working_dtype) for _ in self._decays]
        tensors = [np.zeros(ty.dims, self._working_dtype) for _ in self._slots for ty in types]
        self.state = tuple(map(array, [np.zeros((), "int64"), *scalars, *tensors]))
        return self

    def get_function(self) -> Function:
        """The function that takes one step, named after the optimizer."""
        if self.state is None:
            raise RelayError(
                f"{self.name} has no parameters yet: call init() before get_function()"
            )
        param_types = TupleType(param.ty for param in self.param_list)
        params, gradients = Var("params", param_types), Var("gradients", param_types)
        state = Var("optim_states", TupleType(TensorType(x.shape, x.dtype) for x in self.state))
        builder = BlockBuilder()
        with builder.function(self.name, [params, gradients, state]):
            with builder.dataflow():
                new_params, new_state = self._step(params, gradients, state)
                results = [
                    builder.emit_output(new_params, "params_new"),
                    builder.emit_output(new_state, "optim_states_new"),
                ]
            builder.emit_func_output(results)
        return relax_function(builder.get(), self.name)

    def _step(self, params: Var, gradients: Var, state: Var) -> tuple[list[Expr], list[Expr]]:
        def read(value: Expr) -> Expr:
            return _as_dtype(value, self._working_dtype)

        steps = emit(emit(state[0], "num_steps") + const(1, "int64"), "num_steps_new")
        scalars = [
            emit(read(state[position]) * self._number(decay), f"beta{position}_prod")
            for position, decay in enumerate(self._decays, 1)
        ]
        first, count = 1 + len(scalars), len(self.param_list)
        new_params: list[Expr] = []
        new_slots: list[Sequence[Expr]] = []
        for index, name in enumerate(param.name for param in self.param_list):
            p, g = emit(read(params[index]), name), emit(read(gradients[index]), f"{name}_grad")
            slots = [
                emit(read(state[first + kind * count + index]), f"{name}_{slot}")
                for kind, slot in enumerate(self._slots)
            ]
            if self.weight_decay:
                g = emit(self._number(self.weight_decay) * p + g, f"{name}_grad_new")
            change, updated = self._change(g, *slots, *scalars)
            new_params.append(emit(_as_dtype(p - change, self.dtype), f"{name}_new"))
            new_slots.append(updated)
        by_kind = [tensor for kind in zip(*new_slots, strict=True) for tensor in kind]
        # A state that was stored or assigned keeps its dtypes.
        new_state = enumerate([steps, *scalars, *by_kind])
        return new_params, [_as_dtype(x, _dtype_of(state[n])) for n, x in new_state]

    def _change(self, g: Var, *state: Var) -> tuple[Expr, Sequence[Expr]]:
        """What to subtract from a parameter, and its new tensors of state."""
        raise NotImplementedError

    @property
    def _working_dtype(self) -> str | None:
        return "float32" if self._widens and self.dtype == "float16" else self.dtype

    def _number(self, value: float) -> Constant:
        return const(value, self._working_dtype)

    def _one_minus(self, value: float) -> Constant:
        """In decimal, so that 1 - 0.9 is the 0.1 that one would write."""
        return self._number(float(1 - Decimal(str(value))))


def _dtype_of(tensor: Expr) -> str | None:
    return cast(TensorType, tensor.ty).dtype


def _as_dtype(tensor: Expr, dtype: str | None) -> Expr:
    return tensor if _dtype_of(tensor) == dtype else tensor.astype(dtype)


def _parameter_type(param: Any) -> TensorType:
    ty = param.ty if isinstance(param, Var) else None
    if not isinstance(ty, TensorType) or not (ty.dtype or "").startswith("float"):
        raise InvalidArgument(f"expected a Var of a float tensor type, got {param}: {ty}")
    if ty.dims is None or not is_static(ty.dims):
        raise InvalidArgument(f"parameter {param}: expected a static shape, got {ty}")
    return ty


class SGD(Optimizer):
    """Stochastic gradient descent."""

    def __init__(self, lr: float, weight_decay: float = 0) -> None:
        super().__init__("SGD")
        self.lr = float(lr)
        self.weight_decay = float(weight_decay)

    def _change(self, g: Var, *state: Var) -> tuple[Expr, Sequence[Expr]]:
        return self._number(self.lr) * g, ()


class MomentumSGD(Optimizer):
    """Stochastic gradient descent with a velocity."""

    _slots = ("v",)

    def __init__(
        self,
        lr: float,
        momentum: float,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        super().__init__("MomentumSGD")
        self.lr = float(lr)
        self.momentum = float(momentum)
        self.dampening = float(dampening)
        self.weight_decay = float(weight_decay)
        self.nesterov = nesterov

    def _change(self, g: Var, *state: Var) -> tuple[Expr, Sequence[Expr]]:
        (v,), mu = state, self._number(self.momentum)
        damped = self._one_minus(self.dampening) * g if self.dampening else g
        v = emit(mu * v + damped, f"{v.name}_new")
        return self._number(self.lr) * (g + mu * v if self.nesterov else v), (v,)


class Adam(Optimizer):
    """Steps scaled by running means of the gradient and of its square."""

    _slots = ("m", "v")
    _widens = True  # In float16, `eps` and the square of a small gradient would be 0.

    def __init__(
        self,
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__("Adam")
        self.lr = float(lr)
        self.beta1, self.beta2 = self._decays = tuple(map(float, betas))
        self.eps = float(eps)
        self.weight_decay = float(weight_decay)

    def _change(self, g: Var, *state: Var) -> tuple[Expr, Sequence[Expr]]:
        m, v, beta1_prod, beta2_prod = state
        number, one_minus = self._number, self._one_minus
        m = emit(number(self.beta1) * m + one_minus(self.beta1) * g, f"{m.name}_new")
        v = emit(number(self.beta2) * v + one_minus(self.beta2) * (g * g), f"{v.name}_new")
        m_hat = emit(m / (number(1) - beta1_prod), f"{m.name}_hat")
        v_hat = emit(v / (number(1) - beta2_prod), f"{v.name}_hat")
        return number(self.lr) * (m_hat / (op.sqrt(v_hat) + number(self.eps))), (m, v)
