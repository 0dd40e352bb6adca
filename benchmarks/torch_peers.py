"""The same models in PyTorch. `w` maps the names of relaylite's weights to tensors."""

from collections import defaultdict

import torch
from torch.nn.functional import cross_entropy, linear


def parameters(weights):
    return {name: torch.tensor(array, requires_grad=True) for name, array in weights.items()}


def _affine(w, name, x):
    return linear(x, w[f"{name}_weight"], w.get(f"{name}_bias"))


def _cell(w, part, x):
    return _affine(w, f"treelstm_cell_{part}", x)


def _state(gates, kept=None):
    input_gate, output_gate, update = gates.chunk(3, -1)
    memory = input_gate.sigmoid() * update.tanh()
    memory = memory if kept is None else memory + kept
    return memory, output_gate.sigmoid() * memory.tanh()


def as_tuples(tree):
    x, children = tree.fields
    return torch.from_numpy(x), [as_tuples(child) for child in children]


def tree_state(w, tree):
    """A child-sum TreeLSTM, node by node."""
    x, children = tree
    if not children:
        return _state(_cell(w, "gates_x", x))
    memory, hidden = map(torch.cat, zip(*(tree_state(w, child) for child in children), strict=True))
    forget = (_cell(w, "forget_x", x) + _cell(w, "forget_h", hidden)).sigmoid()
    gates = _cell(w, "gates_x", x) + _cell(w, "gates_h", hidden.sum(0, keepdim=True))
    return _state(gates, (forget * memory).sum(0, keepdim=True))


def by_height(trees):
    """Binary trees, each a list of (payload, number of children) with children first, as levels.

    Gives the payloads in order of height, each level's children as positions in that order, and
    the roots' positions.
    """
    levels, roots = defaultdict(list), []
    for nodes in trees:
        stack = []
        for payload, count in nodes:
            children = stack[len(stack) - count :]
            height = 1 + max(children)[0] if count else 0
            stack[len(stack) - count :] = [(height, len(levels[height]))]
            levels[height].append((payload, children))
        roots.append(stack[0])
    starts = [0]
    for height in range(len(levels)):
        starts.append(starts[-1] + len(levels[height]))

    def positions(places):
        return [starts[height] + index for height, index in places]

    payloads = [payload for height in range(len(levels)) for payload, _ in levels[height]]
    links = [
        torch.tensor([positions(children) for _, children in levels[height]])
        for height in range(1, len(levels))
    ]
    return payloads, links, positions(roots)


def level_batched(w, x, links, leaves):
    """Every node's hidden row, a level at a time. If `x` has rows for the leaves alone, the other
    nodes' inputs are zero, and cost no product."""
    sizes = [len(children) for children in links]
    memory, hidden = _state(_cell(w, "gates_x", x[:leaves]))
    if len(x) > leaves:
        gates_x = _cell(w, "gates_x", x[leaves:]).split(sizes)
        forget_x = _cell(w, "forget_x", x[leaves:]).unsqueeze(1).split(sizes)
    else:
        gates_x = [w["treelstm_cell_gates_x_bias"]] * len(links)
        forget_x = [w["treelstm_cell_forget_x_bias"]] * len(links)
    for children, gates, forget in zip(links, gates_x, forget_x, strict=True):
        flat, shape = children.flatten(), (*children.shape, -1)
        below, kept = (rows.index_select(0, flat).view(shape) for rows in (hidden, memory))
        kept = ((forget + _cell(w, "forget_h", below)).sigmoid() * kept).sum(1)
        new_memory, new_hidden = _state(gates + _cell(w, "gates_h", below.sum(1)), kept)
        memory, hidden = torch.cat([memory, new_memory]), torch.cat([hidden, new_hidden])
    return hidden


def sentiment_loss(w, trees, dropout):
    """The summed loss at every node. A payload is a word's number, or None, and a label's."""
    payloads, links, _ = by_height(trees)
    words = torch.tensor([word for word, _ in payloads if word is not None])
    x = torch.nn.functional.embedding(words, w["embedding"], sparse=True)
    hidden = level_batched(w, torch.nn.functional.dropout(x, dropout), links, len(x))
    labels = torch.tensor([label for _, label in payloads])
    return cross_entropy(_affine(w, "classify", hidden), labels, reduction="sum")


def routed_meaning(w, node):
    if node.name == "Word":
        return _affine(w, "embed", torch.from_numpy(node.fields[0])).tanh()
    operands = [routed_meaning(w, field) for field in node.fields]
    if node.name == "Not":
        return _affine(w, "negate", *operands).tanh()
    route = "alike" if (operands[0] * operands[1]).sum() > 0 else "unlike"
    return _affine(w, route, torch.cat(operands, 1)).tanh()
