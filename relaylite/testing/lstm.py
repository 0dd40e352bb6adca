"""An LSTM unrolled for a fixed number of steps, each with its own input and weights."""

from relaylite import ops
from relaylite.ir.expr import Expr, Function, Tuple, TupleGetItem, Var, var
from relaylite.ir.scope_builder import ScopeBuilder
from relaylite.ir.types import TensorType, TupleType
from relaylite.testing import layers
from relaylite.testing.workloads import Workload, create_workload

__all__ = ["get_net", "get_workload", "lstm_cell"]


def lstm_cell(
    num_hidden: int, batch_size: int = 1, dtype: str = "float32", name: str = ""
) -> Function:
    """One step: from an input, the state `(h, c)` and two layers' weights to `(h, (h, c))`."""
    row = TensorType((batch_size, num_hidden), dtype)
    x, state = Var("inputs", row), Var("states", TupleType([row, row]))
    weights = _weights(num_hidden, dtype, name)
    builder = ScopeBuilder()

    def layer(data: Expr, weight: Var, bias: Var) -> Expr:
        return ops.nn.bias_add(ops.nn.dense(data, weight, units=4 * num_hidden), bias, axis=-1)

    both = layer(x, *weights[:2]) + layer(TupleGetItem(state, 0), *weights[2:])
    gates = builder.let("gates", ops.split(both, 4, axis=1).astuple())
    admit, keep, candidate, emit = (TupleGetItem(gates, index) for index in range(4))
    kept = ops.sigmoid(keep) * TupleGetItem(state, 1)
    c = builder.let("next_c", kept + ops.sigmoid(admit) * ops.tanh(candidate))
    h = builder.let("next_h", ops.sigmoid(emit) * ops.tanh(c))
    builder.ret(Tuple([h, Tuple([h, c])]))
    return Function([x, state, *weights], builder.get())


def _weights(num_hidden: int, dtype: str, step: str) -> list[Var]:
    shapes = {"weight": (4 * num_hidden, num_hidden), "bias": (4 * num_hidden,)}
    return [
        var("_".join(filter(None, (layer, step, role))), shape=shape, dtype=dtype)
        for layer in ("i2h", "h2h")
        for role, shape in shapes.items()
    ]


def get_net(
    iterations: int, num_hidden: int, batch_size: int = 1, dtype: str = "float32"
) -> Function:
    """A function from each step's `data` and weights to the last hidden state."""
    builder, shape = ScopeBuilder(), (batch_size, num_hidden)
    h = builder.let("zeros", ops.zeros(shape, dtype))
    state = builder.let("init_states", Tuple([h, h]))
    for step in range(iterations):
        cell = lstm_cell(num_hidden, batch_size, dtype)
        data = var("data", shape=shape, dtype=dtype)
        result = builder.let("call", cell(data, state, *_weights(num_hidden, dtype, str(step))))
        h = builder.let("out", TupleGetItem(result, 0))
        state = builder.let("states", TupleGetItem(result, 1))
    builder.ret(h)
    return layers.network(builder.get())


def get_workload(
    iterations: int, num_hidden: int, batch_size: int = 1, dtype: str = "float32"
) -> Workload:
    """The network's module, and random weights for it."""
    return create_workload(get_net(iterations, num_hidden, batch_size, dtype))
