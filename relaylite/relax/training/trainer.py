"""`Trainer`: holds a model's parameters and states, and runs what `SetupTrainer` built."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from relaylite.ir.errors import RelayError
from relaylite.ir.module import IRModule
from relaylite.ir.tensor import NDArray, array
from relaylite.relax.errors import InvalidArgument
from relaylite.relax.expr import Var
from relaylite.relax.modules import relax_function
from relaylite.relax.training import passes
from relaylite.relax.traversal import results_of
from relaylite.relax.vm import VirtualMachine

Tensors = Sequence[Any] | Mapping[str, Any]


class _Store:
    """The values of some variables, by position and by name. `kind` is "params" or "states"."""

    def __init__(self, kind: str, variables: Sequence[Var]) -> None:
        self.kind = kind
        self.names = [var.name for var in variables]
        self.types: list[Any] = [var.ty for var in variables]
        self.values: list[NDArray | None] = [None] * len(variables)

    def zero(self) -> None:
        self.values = [array(np.zeros(ty.dims, ty.dtype)) for ty in self.types]

    def load(self, given: Tensors) -> None:
        """Take a list of all the values, or a mapping of some. A refusal changes nothing."""
        if isinstance(given, Mapping):
            if unknown := sorted(given.keys() - self.names):
                raise InvalidArgument(f"unknown {self.kind} {unknown}: expected {self.names}")
            new = {at: given[name] for at, name in enumerate(self.names) if name in given}
        elif len(given) == len(self.names):
            new = dict(enumerate(given))
        else:
            raise InvalidArgument(f"expected {len(self.names)} {self.kind}, got {len(given)}")
        tensors = {at: array(value) for at, value in new.items()}
        for at, tensor in tensors.items():
            if (tensor.shape, tensor.dtype) != (self.types[at].dims, self.types[at].dtype):
                raise InvalidArgument(
                    f"{self.names[at]}: expected {self.types[at]}, "
                    f"got shape {tensor.shape} and dtype {tensor.dtype}"
                )
        self.values = [tensors.get(at, old) for at, old in enumerate(self.values)]

    def checked(self) -> list[NDArray]:
        missing = [name for name, x in zip(self.names, self.values, strict=True) if x is None]
        if missing:
            raise RelayError(
                f"{', '.join(missing)}: no value yet; "
                f"call load_{self.kind} or zero_init_{self.kind} first"
            )
        return [value for value in self.values if value is not None]

    def export(self) -> dict[str, NDArray]:
        pairs = zip(self.names, self.values, strict=True)
        return {name: array(value) for name, value in pairs if value is not None}


class Trainer:
    """Trains the module that `SetupTrainer` returned, on a `VirtualMachine` built from it."""

    def __init__(
        self,
        train_mod: IRModule,
        vm: VirtualMachine,
        device: object = None,
        zero_init_param_state: bool = True,
    ) -> None:
        if passes.ADJOINT not in train_mod or "optim_state" not in train_mod.attrs:
            raise InvalidArgument("Trainer: expected a module that SetupTrainer returned")
        roles = passes.Roles.of(train_mod)
        carried = len(results_of(relax_function(train_mod, passes.BACKBONE_LOSS))) - 1
        if carried != len(roles.states):
            raise InvalidArgument(
                f"Trainer: state_num is {len(roles.states)}, but {passes.BACKBONE} returns "
                f"{carried} value(s) besides those that the loss reads"
            )
        self.mod, self.vm, self.device = train_mod, vm, device
        self._predict, self._adjoint = vm[passes.BACKBONE], vm[passes.ADJOINT]
        self._optimize = vm[passes.OPTIMIZER]
        self._params, self._states = _Store("params", roles.params), _Store("states", roles.states)
        self._optimizer_state = train_mod.attrs["optim_state"]
        self._input_count = len(roles.inputs)
        self._target_count = len(relax_function(train_mod, passes.ADJOINT).params) - len(
            relax_function(train_mod, passes.BACKBONE).params
        )
        if zero_init_param_state:
            self.zero_init_params()
            self.zero_init_states()

    def zero_init_params(self) -> None:
        self._params.zero()

    def zero_init_states(self) -> None:
        self._states.zero()

    def xaiver_uniform_init_params(self) -> None:
        """Draw each parameter uniformly within Xavier's bound, from NumPy's global generator."""
        values = []
        for ty in self._params.types:
            rows, columns, *window = (*ty.dims, 1, 1)[: max(ty.ndim, 2)]
            bound = math.sqrt(6 / max((rows + columns) * math.prod(window), 1))
            values.append(np.asarray(np.random.uniform(-bound, bound, ty.dims), ty.dtype))
        self._params.load(values)

    def load_params(self, params: Tensors) -> None:
        """Copy in a list of all the parameters, or a mapping of some by name."""
        self._params.load(params)

    def load_states(self, states: Tensors) -> None:
        """Copy in a list of all the states, or a mapping of some by name."""
        self._states.load(states)

    def export_params(self) -> dict[str, NDArray]:
        """Copies of the parameters, by name."""
        return self._params.export()

    def export_states(self) -> dict[str, NDArray]:
        """Copies of the states, by name."""
        return self._states.export()

    def predict(self, *input_instances: Any) -> Any:
        """What the backbone returns for these inputs. The states do not change."""
        return self._predict(*self._backbone_arguments(input_instances))

    def update(self, input_instances: Any, targets: Any) -> Any:
        """Take one step, and return the loss before it. Each argument is a tensor or a list."""
        results, gradients = self._adjoint(*self._loss_arguments(input_instances, targets))
        loss, *states = results if isinstance(results, tuple) else (results,)
        params, self._optimizer_state = self._optimize(
            self._params.values, gradients, self._optimizer_state
        )
        self._params.values, self._states.values = list(params), states
        return loss

    def profile_adjoint(self, input_instances: Any, targets: Any) -> Any:
        """The profile of one run of the gradient. Nothing is updated."""
        return self.vm.profile(passes.ADJOINT, *self._loss_arguments(input_instances, targets))

    def _loss_arguments(self, inputs: Any, targets: Any) -> list[Any]:
        given = _counted(targets, self._target_count, "targets")
        return [*self._backbone_arguments(inputs), *given]

    def _backbone_arguments(self, inputs: Any) -> list[Any]:
        given = _counted(inputs, self._input_count, "inputs")
        return [*given, *self._params.checked(), *self._states.checked()]


def _counted(tensors: Any, count: int, what: str) -> Sequence[Any]:
    listed = tensors if isinstance(tensors, list | tuple) else [tensors]
    if len(listed) != count:
        raise InvalidArgument(f"expected {count} {what}, got {len(listed)}")
    return listed
