"""The passes that turn a model into a module that `Trainer` can train."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from relaylite.ir.errors import RelayError
from relaylite.ir.module import IRModule
from relaylite.passes.framework.instruments import PassInfo
from relaylite.passes.framework.manager import ModulePass, module_pass
from relaylite.relax.errors import InvalidArgument
from relaylite.relax.expr import DataflowBlock, DataflowVar, Function, SeqExpr, Tuple, Var
from relaylite.relax.modules import relax_function, with_functions
from relaylite.relax.training.loss import Loss
from relaylite.relax.training.optimizer import Optimizer
from relaylite.relax.transform.gradient import Gradient, dataflow_bindings
from relaylite.relax.traversal import Copier, results_of, variables_read
from relaylite.relax.types import TensorType, match_sizes, substitute_sizes

BACKBONE = "backbone"
BACKBONE_LOSS = "backbone_loss"
ADJOINT = "backbone_loss_adjoint"
OPTIMIZER = "optimizer"


def AppendLoss(
    func_name: str,
    loss_function: Function,
    num_backbone_outputs: int = 1,
    new_func_name: str | None = None,
) -> ModulePass:
    """A pass that adds `<func_name>_loss`, which feeds a function's first results to a loss.

    It also takes the loss's other parameters, and returns the loss and then the other results.
    """
    name = new_func_name or f"{func_name}_loss"

    def transform(mod: IRModule, _: object) -> IRModule:
        backbone = relax_function(mod, func_name)
        try:
            joined = _joined(backbone, loss_function, num_backbone_outputs)
        except RelayError as error:
            raise type(error)(f"AppendLoss to {func_name}: {error}") from None
        return with_functions(mod, {name: joined.with_attr("global_symbol", name)})

    return module_pass(transform, 0, "AppendLoss")


def _joined(backbone: Function, loss: Function, count: int) -> Function:
    backbone_bindings, loss_bindings = dataflow_bindings(backbone), dataflow_bindings(loss)
    results = results_of(backbone)
    if any(isinstance(result, Tuple) for result in results):
        raise RelayError("the result must be a variable or a flat tuple, got a nested tuple")
    if not 0 <= count <= min(len(results), len(loss.params)):
        raise RelayError(
            f"cannot pass {count} of {len(results)} results to a loss of {len(loss.params)} "
            "parameters"
        )
    if not (isinstance(loss.ret_ty, TensorType) and loss.ret_ty.ndim == 0):
        raise RelayError(f"the loss must be a scalar, got {loss.ret_ty}")
    fed, others = results[:count], Tuple(results[count:])
    sizes = match_sizes([param.ty for param in loss.params[:count]], [value.ty for value in fed])
    for param, value in zip(loss.params, fed, strict=False):
        if not isinstance(value, Var):
            raise RelayError(f"a result that the loss reads must be a variable, got {value}")
        if substitute_sizes(param.ty, sizes) is not value.ty:
            raise RelayError(f"{param.name} is {param.ty}, but result {value} is {value.ty}")

    copy = Copier()
    params = [copy.fresh(param) for param in backbone.params]
    now_local = set(fed).difference(variables_read(others))
    bindings = [
        copy.binding(binding, DataflowVar if binding.var in now_local else None)
        for binding in backbone_bindings
    ]
    copy_loss = Copier(dict(zip(loss.params, map(copy, fed), strict=False)), sizes)
    params += [copy_loss.fresh(param) for param in loss.params[count:]]
    bindings += [copy_loss.binding(binding) for binding in loss_bindings]
    value = copy_loss(loss.body.body)
    body = SeqExpr([DataflowBlock(bindings)], [value, *copy(others)] if others.fields else value)
    return Function(params, body, None, backbone.is_pure and loss.is_pure, backbone.attrs)


@dataclass(frozen=True)
class Roles:
    """The parameters of a module's `backbone`, as the attributes `param_num` and `state_num`
    divide them."""

    inputs: Sequence[Var]
    params: Sequence[Var]
    states: Sequence[Var]

    @classmethod
    def of(cls, mod: IRModule) -> "Roles":
        if BACKBONE not in mod:
            raise InvalidArgument(f"expected a module with a function called {BACKBONE}")
        given = relax_function(mod, BACKBONE).params
        counts = [mod.attrs.get(key) for key in ("param_num", "state_num")]
        if not all(isinstance(n, int) and n >= 0 for n in counts) or sum(counts) > len(given):
            raise InvalidArgument(
                "expected module attributes param_num and state_num that count some of the "
                f"{len(given)} parameters of {BACKBONE}, got {counts[0]} and {counts[1]}"
            )
        first_param, first_state = len(given) - sum(counts), len(given) - counts[1]
        return cls(given[:first_param], given[first_param:first_state], given[first_state:])


class SetupTrainer(ModulePass):
    """A pass that adds a loss, its gradient and an optimizer to a module's `backbone`.

    `backbone(inputs..., params..., states...)` returns its outputs and then the new states.
    `loss_args` are the types of the loss's parameters. `legalize` changes nothing.
    """

    def __init__(
        self, loss: Loss, optimizer: Optimizer, loss_args: Sequence[Any], legalize: bool = True
    ) -> None:
        self.info = PassInfo(0, "SetupTrainer")
        self.transform_module = self._set_up
        self._loss = loss
        self._optimizer = optimizer
        self._loss_args = list(loss_args)

    def _set_up(self, mod: IRModule, _: object) -> IRModule:
        roles, outputs = Roles.of(mod), self._loss.num_backbone_outputs
        if len(results_of(relax_function(mod, BACKBONE))) < outputs + len(roles.states):
            raise InvalidArgument(
                f"{BACKBONE} must return {outputs} output(s) and then {len(roles.states)} state(s)"
            )
        mod = AppendLoss(BACKBONE, self._loss(*self._loss_args), outputs)(mod)
        params = relax_function(mod, BACKBONE_LOSS).params[len(roles.inputs) :][: len(roles.params)]
        mod = Gradient(BACKBONE_LOSS, params)(mod)
        step = self._optimizer.init(params).get_function().with_attr("global_symbol", OPTIMIZER)
        attrs = {"input_num": len(roles.inputs), "optim_state": self._optimizer.state}
        return with_functions(mod, {OPTIMIZER: step}).with_attrs(attrs)
