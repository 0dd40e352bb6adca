"""A gradient call and an optimizer step for 500 lookups in a table of 100,000 x 300.

The peer is PyTorch with a sparse gradient. Neither side is told which rows a batch uses.
"""

import warnings
from statistics import median

import numpy as np
import torch

import relaylite as relay
from benchmarks.measuring import seconds, use_one_thread
from benchmarks.programs import HEADER
from relaylite.models import SGD, Adagrad, Adam

ROWS, SIZE, LOOKUPS, STEPS = 100_000, 300, 500, 41
PROGRAMS = {
    "one take": """
def @main(%ids: Tensor[(?), int32], %table: Tensor[(?, 300), float32]) {
  sum(tanh(take(%table, %ids, axis=0)))
}""",
    "a take for each": """
def @main(%ids: List[int32], %table: Tensor[(?, 300), float32]) {
  @foldl(fn (%total, %id) { %total + sum(tanh(take(%table, %id, axis=0))) }, 0f, %ids)
}""",
}
OPTIMIZERS = {SGD: torch.optim.SGD, Adagrad: torch.optim.Adagrad, Adam: torch.optim.SparseAdam}


def compare(form, make):
    """The median seconds of our step and of the peer's."""
    rng = np.random.default_rng(0)
    weights = {"table": rng.standard_normal((ROWS, SIZE), "float32")}
    table = torch.tensor(weights["table"], requires_grad=True)
    gradient = relay.value_and_grad(HEADER + PROGRAMS[form], wrt=weights)
    ours, theirs = make(0.01), OPTIMIZERS[make]([table], 0.01)

    def own_step():
        _, gradients = gradient(ids if form == "one take" else ids.tolist(), **weights)
        ours.step(weights, gradients)

    def peer_step():
        theirs.zero_grad()
        rows = torch.nn.functional.embedding(torch.from_numpy(ids), table, sparse=True)
        rows.tanh().sum().backward()
        theirs.step()

    times = []
    for _ in range(STEPS):
        ids = rng.integers(ROWS, size=LOOKUPS, dtype="int32")
        times.append((seconds(own_step), seconds(peer_step)))
    np.testing.assert_allclose(weights["table"][ids], table.detach()[ids], atol=2e-3)
    return map(median, zip(*times, strict=True))


def main():
    warnings.filterwarnings("ignore", "Sparse invariant")
    print(f"{'lookups':17}{'optimizer':10}{'ours ms':>8}{'PyTorch ms':>12}{'ratio':>7}")
    for form in PROGRAMS:
        for make in OPTIMIZERS:
            own, peer = compare(form, make)
            print(f"{form:17}{make.__name__:10}{own * 1e3:8.2f}{peer * 1e3:12.2f}{peer / own:7.2f}")


if __name__ == "__main__":
    use_one_thread()
    main()
