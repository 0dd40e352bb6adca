"""Layers. Making one adds its weights to a `Network`; calling it builds an expression.

Activations are single rows, of shape (1, size): batching them is the VM's job. An LSTM's state
is the pair (memory, hidden). A layer that is called twice shares its weights between the calls.
"""

from collections.abc import Callable

import numpy as np

from relaylite import ops
from relaylite.ir.dims import ANY
from relaylite.ir.expr import Call, Expr, If, Tuple, TupleGetItem, const
from relaylite.ir.types import TensorType, TupleType, Type
from relaylite.models.network import Network, lam, let


def first(pair: Expr) -> Expr:
    return TupleGetItem(pair, 0)


def second(pair: Expr) -> Expr:
    return TupleGetItem(pair, 1)


def cross_entropy(logits: Expr, label: Expr, *, ignore_index: int | None = None) -> Expr:
    """The negative log-probability that a row of logits gives to the class numbered `label`.

    A label that is no class's number is an error, except `ignore_index`, whose loss is zero.
    """
    picked = ops.take(ops.nn.log_softmax(logits), label, axis=-1, mode="fast")
    loss = -ops.reshape_like(picked, label)
    if ignore_index is None:
        return loss
    is_ignored = ops.equal(ops.cast(label, "int64"), const(ignore_index, "int64"))
    return If(is_ignored, ops.zeros_like(ops.sum(logits)), loss)


class Linear:
    """`x @ weight.T + bias`. The weight starts uniform within 1 / sqrt(input_size)."""

    def __init__(
        self,
        net: Network,
        input_size: int,
        output_size: int,
        *,
        bias: bool = True,
        name: str = "linear",
    ) -> None:
        bound = input_size**-0.5
        initial = net.rng.uniform(-bound, bound, (output_size, input_size))
        self.weight = net.weight(f"{name}_weight", initial)
        self.bias = net.weight(f"{name}_bias", np.zeros(output_size)) if bias else None

    def __call__(self, x: Expr) -> Expr:
        product = ops.nn.dense(x, self.weight)
        return product if self.bias is None else product + self.bias


class Embedding:
    """A row for each integer below `count`, starting normal with deviation `scale`.

    Any other integer is an error. The table's type leaves its length open, so a step can pass
    only the rows that it uses.
    """

    def __init__(
        self, net: Network, count: int, size: int, *, scale: float = 0.1, name: str = "embedding"
    ) -> None:
        self.size = size
        self.table = net.weight(name, net.rng.normal(0, scale, (count, size)), (ANY, size))

    def __call__(self, index: Expr) -> Expr:
        return ops.reshape(ops.take(self.table, index, axis=0, mode="fast"), (1, self.size))


class ChildSumCell:
    """The child-sum LSTM cell of Tai, Socher and Manning (2015).

    It makes a state from an input row and a `List` of child states. Each child has its own
    forget gate; the other gates see the sum of the children's hidden rows.
    """

    def __init__(
        self, net: Network, input_size: int, memory_size: int, *, name: str = "cell"
    ) -> None:
        self.net = net
        self.memory_size = size = memory_size
        self.input_type = net.row(input_size)
        self.state_type = state_type = TupleType([net.row(size), net.row(size)])
        self.gates_x = Linear(net, input_size, 3 * size, name=f"{name}_gates_x")
        self.gates_h = Linear(net, size, 3 * size, bias=False, name=f"{name}_gates_h")
        self.forget_x = Linear(net, input_size, size, name=f"{name}_forget_x")
        self.forget_h = Linear(net, size, size, bias=False, name=f"{name}_forget_h")

        @net.function(self.input_type, net.List(state_type), returns=state_type, name=name)
        def cell(x: Expr, children: Expr) -> Expr:
            def leaf() -> Expr:
                return self._state(self.gates_x(x))

            def parent(head: Expr, tail: Expr) -> Expr:
                sums = let(self.forget_x(x), lambda forget: self._sum(forget, head, tail))
                return self._state(self.gates_x(x) + self.gates_h(second(sums)), first(sums))

            return net.match(children, Cons=parent, Nil=leaf)

        self._cell = cell

    def __call__(self, x: Expr, children: Expr) -> Expr:
        return self._cell(x, children)

    def step(self, x: Expr, state: Expr) -> Expr:
        """The cell with exactly one child, which is the ordinary LSTM step."""
        gates = self.gates_x(x) + self.gates_h(second(state))
        return self._state(gates, self._kept(self.forget_x(x), state))

    def zero_state(self) -> Expr:
        return Tuple([ops.zeros((1, self.memory_size), self.net.dtype) for _ in range(2)])

    def _kept(self, forget: Expr, child: Expr) -> Expr:
        return ops.sigmoid(forget + self.forget_h(second(child))) * first(child)

    def _sum(self, forget: Expr, head: Expr, tail: Expr) -> Expr:
        """The memory kept from the children, and the sum of their hidden rows."""

        def add(sums: Expr, child: Expr) -> Expr:
            return Tuple([first(sums) + self._kept(forget, child), second(sums) + second(child)])

        start = Tuple([self._kept(forget, head), second(head)])
        return Call(
            self.net.prelude.foldl, [lam(add, self.state_type, self.state_type), start, tail]
        )

    def _state(self, gates: Expr, kept: Expr | None = None) -> Expr:
        input_gate, output_gate, update = ops.split(gates, 3, axis=1)
        memory = ops.sigmoid(input_gate) * ops.tanh(update)
        if kept is not None:
            memory = memory + kept
        return Tuple([memory, ops.sigmoid(output_gate) * ops.tanh(memory)])


class LSTMEncoder:
    """An LSTM over a `List` of rows, from a zero state. Calling it gives the last state."""

    def __init__(
        self, net: Network, input_size: int, memory_size: int, *, name: str = "lstm"
    ) -> None:
        self.net = net
        self.cell = ChildSumCell(net, input_size, memory_size, name=name)

    def __call__(self, rows: Expr) -> Expr:
        cell = self.cell
        step = lam(lambda state, x: cell.step(x, state), cell.state_type, cell.input_type)
        return Call(self.net.prelude.foldl, [step, cell.zero_state(), rows])

    def outputs(self, rows: Expr) -> Expr:
        """The hidden row after each input, in the order of the inputs."""
        return Call(self.net.prelude.rev, [self._outputs_last_first(rows)])

    def _outputs_last_first(self, rows: Expr) -> Expr:
        cell = self.cell

        def step(state: Expr, x: Expr) -> Expr:
            after = cell.step(x, state)
            return Tuple([after, second(after)])

        function = lam(step, cell.state_type, cell.input_type)
        return second(self.net.prelude.map_accuml(function, cell.zero_state(), rows))


class BiLSTM:
    """Two LSTMs that read a `List` of rows in opposite directions.

    Calling it gives a row of 2 * memory_size features for each input, in order: the forward
    LSTM's hidden row at that token, then the backward one's at the same token.
    """

    def __init__(
        self, net: Network, input_size: int, memory_size: int, *, name: str = "bilstm"
    ) -> None:
        self.net = net
        self.forward = LSTMEncoder(net, input_size, memory_size, name=f"{name}_forward")
        self.backward = LSTMEncoder(net, input_size, memory_size, name=f"{name}_backward")
        self._pair_type = TupleType([net.row(memory_size), net.row(memory_size)])

    def __call__(self, rows: Expr) -> Expr:
        prelude = self.net.prelude
        # The backward LSTM ends at the first token, so last first is the inputs' own order.
        backward = self.backward._outputs_last_first(prelude.rev(rows))
        join = lam(
            lambda pair: ops.concatenate([first(pair), second(pair)], axis=1), self._pair_type
        )
        return Call(prelude.map, [join, prelude.zip(self.forward.outputs(rows), backward)])


class TreeLSTM:
    """A child-sum LSTM over a `Tree`, from the leaves up. Calling it gives the root's state.

    The nodes hold input rows, or values of `node_type` that `embed` turns into rows. `embed`
    and the `term` of `total` are built inside a global function: they may use their arguments
    and any layer, but no variable of the caller.
    """

    def __init__(
        self,
        net: Network,
        input_size: int,
        memory_size: int,
        *,
        node_type: Type | None = None,
        embed: Callable[[Expr], Expr] = lambda node: node,
        name: str = "treelstm",
    ) -> None:
        self.net = net
        self.cell = cell = ChildSumCell(net, input_size, memory_size, name=f"{name}_cell")
        self.tree_type = net.Tree(node_type or cell.input_type)
        self._embed = embed
        self._name = name

        @net.function(self.tree_type, returns=cell.state_type, name=name)
        def encode(tree: Expr) -> Expr:
            def rose(node: Expr, children: Expr) -> Expr:
                return cell(embed(node), net.prelude.map(encode, children))

            return net.match(tree, Rose=rose)

        self._encode = encode

    def __call__(self, tree: Expr) -> Expr:
        return self._encode(tree)

    def total(self, tree: Expr, term: Callable[[Expr, Expr], Expr]) -> Expr:
        """The sum over all nodes of the scalar `term(node, hidden_row)`, such as a loss."""
        net, prelude = self.net, self.net.prelude
        scalar = TensorType((), net.dtype)
        scored = TupleType([self.cell.state_type, scalar])

        @net.function(self.tree_type, returns=scored, name=f"{self._name}_total")
        def visit(tree: Expr) -> Expr:
            def rose(node: Expr, children: Expr) -> Expr:
                below = prelude.map(visit, children)
                state = self.cell(self._embed(node), prelude.map(lam(first, scored), below))
                add = lam(lambda total, child: total + second(child), scalar, scored)
                return Tuple([state, prelude.foldl(add, term(node, second(state)), below)])

            return net.match(tree, Rose=rose)

        return second(visit(tree))
