"""`to_torch` and `to_jax`, against each framework's own checks and its own derivatives."""

import math
import os
import pickle
import socket
import subprocess
import sys
import weakref
from dataclasses import dataclass

import numpy as np
import pytest

import relaylite as relay
from relaylite import Data, to_jax, to_torch
from relaylite.ir.traversal import collector_paused

HEADER = '#[version = "0.0.5"]\n'
ROW, CELL = "Tensor[(1, 2), float64]", "Tensor[(2, 2), float64]"
TREES = f"""{HEADER}
type Tree {{ Leaf({ROW}), Pair(Tree, Tree) }}
def @encode(%w: {CELL}, %tree: Tree) -> {ROW} {{
  match (%tree) {{
    Leaf(%x) => %x,
    Pair(%a, %b) => tanh(nn.dense(@encode(%w, %a), %w) * @encode(%w, %b)),
  }}
}}
def @main(%w: {CELL}, %trees: List[Tree]) {{
  (@map(fn (%tree) {{ @encode(%w, %tree) }}, %trees), sum(%w * %w), @length(%trees))
}}
def @total(%w: {CELL}, %tree: Tree) {{ sum(@encode(%w, %tree)) }}"""
W, X, Y = (np.random.default_rng(n).normal(size=(2 - bool(n), 2)) for n in range(3))


def forest(x, y):
    """With a shared subtree, a tensor used twice, and constants."""
    shared = Data("Pair", Data("Leaf", x), Data("Leaf", y))
    fixed = Data("Leaf", np.full((1, 2), 0.5))
    return [Data("Pair", shared, shared), Data("Pair", relay.freeze(fixed), shared), fixed]


def encode(tanh, w, x, y):
    shared = tanh((x @ w.T) * y)
    return tanh((shared @ w.T) * shared)


@dataclass
class Branch:
    left: object
    right: object


def embed(w, tree):
    if isinstance(tree, Branch):
        return np.tanh(w["cell"] @ embed(w, tree.left)) * embed(w, tree.right)
    return w["words"][tree]


def model(w, trees, *, scale):
    vectors = [embed(w, tree) for tree in trees]
    return {"vectors": vectors, "size": math.tanh(scale * vectors[0].sum()), "count": len(trees)}


PARSES = [Branch(Branch(0, 1), 1), 0]
NOISE = np.random.default_rng(0)


def noisy(x, rng):
    return (x * x * rng.normal(size=2) * NOISE.normal(size=2)).sum()


def with_extras(x):
    return {"roots": [np.sqrt(x)], "norm": np.sqrt(x @ x), "loss": (2 * x).sum()}


def counting():
    """A function of one large vector, and a list that grows with each forward run."""
    runs = []
    double = relay.custom_op(
        "test.double", lambda x: runs.append(x) or 2 * x, lambda dy, y, x: dy + dy
    )
    return relay.exp(double(relay.var("x", shape=(10_000,)))), runs


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def jax():
    module = pytest.importorskip("jax")
    before = module.config.jax_enable_x64
    module.config.update("jax_enable_x64", True)
    yield module
    module.config.update("jax_enable_x64", before)


@pytest.mark.parametrize("kind", ["vm", "reference"])
def test_pytorch_s_checks_pass_on_a_recursive_model(torch, kind, monkeypatch):
    monkeypatch.setenv("RELAYLITE_EXECUTOR", kind)
    bridged = pickle.loads(pickle.dumps(to_torch(TREES)))
    w, x, y = inputs = [torch.nn.Parameter(torch.tensor(a)) for a in (W, X, Y)]

    def flat(w, x, y):
        rows, penalty, count = bridged(w, trees=forest(x, y))
        assert count == 3 and not count.requires_grad
        return *rows, penalty

    torch.testing.assert_close(flat(w, x, y)[0], encode(torch.tanh, w, x, y))
    assert torch.autograd.gradcheck(flat, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(flat, inputs, fast_mode=True)


def test_pytorch_differentiates_a_python_function(torch):
    bridged = to_torch(model)

    def flat(cell, words, scale):
        result = bridged({"cell": cell, "words": words}, PARSES, scale=scale)
        assert result["count"] == 2
        return *result["vectors"], result["size"]

    inputs = [torch.tensor(a, requires_grad=True) for a in (W, W.T, np.float64(0.7))]
    expected = model({"cell": W, "words": W.T}, PARSES, scale=0.7)
    assert flat(*inputs)[-1].item() == pytest.approx(expected["size"])
    assert torch.autograd.gradcheck(flat, inputs)
    assert torch.autograd.gradgradcheck(flat, inputs, fast_mode=True)


def test_every_backward_pass_sees_the_draws_of_its_value(torch):
    bridged, rng = to_torch(noisy), np.random.default_rng(1)
    x = torch.ones(2, dtype=torch.float64, requires_grad=True)
    first, second = bridged(x, rng), bridged(x, rng)
    assert first != second
    for _ in range(2):
        (slope,) = torch.autograd.grad(first, x, retain_graph=True)
        assert slope.sum().item() == pytest.approx(2 * first.item())


def test_pytorch_s_backward_pass_does_not_repeat_the_forward_one(torch):
    program, runs = counting()
    x = torch.linspace(0, 1, 10_000, requires_grad=True)
    y = to_torch(program)(x)
    y.sum().backward(retain_graph=True)
    assert len(runs) == 1
    y.sum().backward()
    torch.testing.assert_close(x.grad, 4 * torch.exp(2 * x))


def test_an_output_may_be_changed_in_place_but_an_input_may_not(torch):
    bridged = to_torch(counting()[0])
    x = torch.linspace(0, 1, 10_000, requires_grad=True)
    bridged(x).add_(5).sum().backward()
    torch.testing.assert_close(x.grad, 2 * torch.exp(2 * x))
    copy = x * 1
    y = bridged(copy)
    copy += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_tensor_goes_in_uncopied_and_is_not_kept(torch):
    flag = torch.zeros(2, requires_grad=True)
    raising = relay.custom_op("test.raising", lambda x: flag.data.add_(1) is None or x + 0)
    x = relay.var("x", shape=(2,))
    first = relay.Let(relay.var("first"), relay.debug(raising(relay.const(0.0)), debug_func=id), x)
    assert to_torch(first)(flag).tolist() == [1, 1]
    square, values = to_torch(x * x), np.ones(2, "float32")
    square(flag)
    watch = weakref.ref(values)
    with collector_paused():  # A graph that is dropped must free its call's memory at once.
        square(torch.from_numpy(values).requires_grad_())
        del values
        assert watch() is None


def test_an_output_that_pytorch_does_not_use_cannot_spoil_the_gradient(torch):
    bridged, x = to_torch(with_extras), torch.zeros(2, requires_grad=True)
    for again in False, True:
        assert torch.autograd.grad(bridged(x)["loss"], x, create_graph=again)[0].tolist() == [2, 2]
    with torch.inference_mode():
        assert bridged(torch.ones(10_000))["roots"][0].sum() == 10_000


def test_odd_tensors_are_read_rightly(torch):
    text = "fn (%xs: List[Tensor[(2), float32]]) { sum(@hd(%xs) * @nth(%xs, 1)) }"
    total = to_torch(HEADER + text)
    base = torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
    negated = torch.complex(base, base).conj().imag
    assert negated.is_neg() and total([negated[0], base.T[1]]) == -10
    total(base).backward()
    assert base.grad.tolist() == [[3, 4], [1, 2]]
    with pytest.raises(relay.ArgumentError, match="bfloat16"):
        total(base.bfloat16())
    with pytest.raises(relay.ArgumentError, match=r"at xs\[0\]: expected .*float32.*float64"):
        total(base.double())


def test_many_calls_may_wait_for_their_backward_passes(torch):
    x = relay.var("x")
    square, w = to_torch(relay.Function([x], x * x)), torch.tensor([3.0], requires_grad=True)
    sum(square(w * n) for n in range(40)).backward()
    assert w.grad == 6 * sum(n * n for n in range(40))


TRAINING = """
import sys, torch, torch.distributed as dist, relaylite as relay

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(torch.eye(2).double())
        self.total = relay.to_torch(sys.argv[1], "total")
    def forward(self, x):
        leaf = relay.Data("Leaf", x)
        return self.total(self.w, relay.Data("Pair", leaf, leaf))

dist.init_process_group("gloo")
model, twin = torch.nn.parallel.DistributedDataParallel(Model()), torch.eye(2).double()
xs = torch.tensor([[[0.5, 1.0]], [[-1.0, 0.25]]]).double()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(5):
    optimizer.zero_grad()
    model(xs[dist.get_rank()]).backward()
    optimizer.step()
    twin = twin - 0.1 * torch.func.grad(lambda w: torch.tanh((xs @ w.T) * xs).sum() / 2)(twin)
torch.testing.assert_close(model.module.w.data, twin)
print("agreed")
dist.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_a_bridged_model_trains_in_two_processes(torch, tmp_path):
    (script := tmp_path / "train.py").write_text(TRAINING)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    where = ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *where]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [*command, script, TREES], env=environment, capture_output=True, text=True
    )
    assert done.stdout.count("agreed") == 2, done.stderr[-2000:]


def test_jax_s_checks_pass_on_a_recursive_model(jax):
    from jax.test_util import check_grads

    bridged = to_jax(TREES)

    def flat(w, x, y):
        rows, penalty, _ = bridged(w, forest(x, y))
        return *rows, penalty

    np.testing.assert_allclose(flat(W, X, Y)[0], encode(np.tanh, W, X, Y))
    check_grads(flat, (W, X, Y), order=1)
    total = to_jax(TREES, "total")
    check_grads(lambda w: total(w, forest(X, Y)[1]), (W,), order=2)


def test_jax_differentiates_a_python_function_under_jit(jax):
    from jax.test_util import check_grads

    bridged = to_jax(model)
    size = jax.jit(lambda w, scale: bridged(w, PARSES, scale=scale)["size"])
    check_grads(size, ({"cell": W, "words": W.T}, 0.7), order=1)
    with pytest.raises(relay.ArgumentError, match="would repeat its draws"):
        jax.jit(lambda x: to_jax(noisy)(x, np.random.default_rng(0)))(X[0])


def test_jit_vmap_and_scan_agree_with_jax_itself(jax):
    total = to_jax(TREES, "total")

    def ours(w, x):
        return total(w, forest(x, Y)[0])

    def theirs(w, x):
        return encode(jax.numpy.tanh, w, x, Y).sum()

    xs = np.random.default_rng(3).normal(size=(20, 1, 2))
    for use in (
        lambda f: jax.jit(jax.grad(f))(W, X),
        lambda f: jax.grad(lambda w: jax.vmap(f, (None, 0))(w, xs).sum())(W),
        lambda f: jax.grad(lambda w: jax.lax.scan(lambda c, x: (c + f(w, x), 0), 0.0, xs)[0])(W),
    ):
        np.testing.assert_allclose(use(ours), use(theirs), rtol=1e-9)


@pytest.mark.parametrize("staged", [False, True])
def test_jax_s_backward_pass_does_not_repeat_the_forward_one(jax, staged):
    program, runs = counting()
    bridged, x = to_jax(program), jax.numpy.linspace(0, 1, 10_000, dtype="float32")
    gradient = jax.grad(lambda x: bridged(x).sum())
    found = (jax.jit(gradient) if staged else gradient)(x)
    np.testing.assert_allclose(found, 2 * np.exp(2 * x), rtol=1e-5)
    assert len(runs) == 1


def test_an_output_that_jax_does_not_use_cannot_spoil_the_gradient(jax):
    bridged = to_jax(with_extras)
    assert jax.grad(lambda x: bridged(x)["loss"])(np.zeros(2)).tolist() == [2, 2]


def test_under_jit_a_result_may_not_change_its_form(jax):
    text = "fn (%x: float64) { if (%x > 0f64) { Cons(%x, Nil) } else { Nil } }"
    bridged = to_jax(HEADER + text)
    assert bridged(jax.numpy.array(-1.0)) == [] and jax.jit(bridged)(2.0) == [2]
    with pytest.raises(Exception, match="depend on the values of the arguments"):
        jax.block_until_ready(jax.jit(bridged)(-1.0))


def test_a_missing_framework_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(relay.RelayError, match=r"pip install 'relaylite\[torch\]'"):
        to_torch(TREES)
