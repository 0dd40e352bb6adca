"""Gradients of structured models, written for one example, beside padded or merged PyTorch.

Each model gives its program, its weights, its data, and the same loss for a whole batch in PyTorch.
Usage: python -m benchmarks.structured [NAME ...]
"""

import sys
from functools import partial

import numpy as np
import torch
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

import relaylite as relay
from benchmarks.measuring import race, use_one_thread

HEADER = """#[version = "0.0.5"]
def @repeat[S](%from: int32, %to: int32, %s: S, %step: fn (int32, S) -> S) -> S {
  if (%from >= %to) { %s } else { @repeat(%from + 1, %to, %step(%from, %s), %step) }
}
def @total[A](%loss: fn (A) -> float32, %xs: List[A]) -> float32 {
  @foldl(fn (%sum: float32, %x) { %sum + %loss(%x) }, 0f, %xs)
}"""
BATCH = 32
IDS = "Tensor[(?), int32]"


def of(*dims):
    return f"Tensor[({', '.join(map(str, dims))}), float32]"


def weights_of(rng, **shapes):
    return {
        name: (rng.standard_normal(shape) / np.sqrt(shape[-1])).astype("float32")
        for name, shape in shapes.items()
    }


def sequences(rng, symbols, shortest=5, longest=40):
    return [
        rng.integers(symbols, size=n, dtype="int32") for n in rng.integers(shortest, longest, BATCH)
    ]


def padded(arrays):
    """The arrays as one, with the batch first, and which of its steps are real."""
    whole = pad_sequence([torch.as_tensor(array) for array in arrays], batch_first=True)
    lengths = torch.tensor([len(array) for array in arrays])
    return whole, torch.arange(whole.shape[1]) < lengths[:, None]


def hmm(rng):
    """The likelihood of sequences under a hidden Markov model, by the scaled forward algorithm."""
    states, symbols, batch = 24, 50, sequences(rng, 50)
    body = f"""
      let %moves = nn.softmax(%move);
      let %emits = transpose(nn.softmax(%emit));
      @total(fn (%words: {IDS}) {{
        @repeat(0, ndarray_size(%words, dtype="int32"), (nn.softmax(%start), 0f),
          fn (%t, %s: ({of(1, states)}, float32)) {{
            let %joint = %s.0 * take(%emits, take(%words, %t), axis=0);
            let %mass = sum(%joint);
            (nn.matmul(%joint / %mass, %moves), %s.1 - log(%mass))
          }}).1
      }}, %batch)"""
    words, real = padded(batch)

    def loss(w):
        moves, belief, total = w["move"].softmax(1), w["start"].softmax(1), 0
        for emitted, live in zip(w["emit"].softmax(1).T[words.T].unbind(), real.T, strict=True):
            joint = belief * emitted
            mass = joint.sum(1, keepdim=True)
            belief, total = (joint / mass) @ moves, total - mass.log()[:, 0] @ live.float()
        return total

    shapes = {"start": (1, states), "move": (states, states), "emit": (states, symbols)}
    return IDS, body, weights_of(rng, **shapes), batch, loss


def transformer(rng):
    """One block with four heads, and a loss on each word, for each sentence."""
    width, heads, symbols, batch = 64, 4, 100, sequences(rng, 100)
    body = f"""
      let %split = fn (%x: {of("?", width)}) {{
        transpose(reshape(%x, newshape=[-1, {heads}, {width // heads}]), axes=[1, 0, 2])
      }};
      @total(fn (%words: {IDS}) {{
        let %x = take(%table, %words, axis=0);
        let %parts = split(nn.dense(%x, %qkv), indices_or_sections=3, axis=1);
        let %scores = nn.batch_matmul(%split(%parts.0), %split(%parts.1), transpose_b=True);
        let %shares = nn.softmax(%scores * 0.25f);
        let %read = nn.batch_matmul(%shares, %split(%parts.2), transpose_b=False);
        let %joined = reshape(transpose(%read, axes=[1, 0, 2]), newshape=[-1, {width}]);
        let %y = nn.layer_norm(%x + nn.dense(%joined, %mix), %gain, %shift);
        let %z = %y + nn.dense(nn.relu(nn.dense(%y, %up)), %down);
        -sum(gather(nn.log_softmax(nn.dense(%z, %table)), expand_dims(%words, axis=1), axis=1))
      }}, %batch)"""
    words, real = padded(batch)
    targets = words.long().masked_fill(~real, -1).flatten()

    def loss(w):
        x = F.embedding(words, w["table"])
        q, k, v = F.linear(x, w["qkv"]).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        read = F.scaled_dot_product_attention(q, k, v, real[:, None, None])
        y = x + F.linear(read.transpose(1, 2).flatten(2), w["mix"])
        y = F.layer_norm(y, [width], w["gain"], w["shift"])
        scores = F.linear(y + F.linear(F.linear(y, w["up"]).relu(), w["down"]), w["table"])
        return F.cross_entropy(scores.flatten(0, 1), targets, ignore_index=-1, reduction="sum")

    shapes = {"table": (symbols, width), "qkv": (3 * width, width), "mix": (width, width)}
    shapes |= {"gain": (width,), "shift": (width,), "up": (256, width), "down": (width, 256)}
    return IDS, body, weights_of(rng, **shapes), batch, loss


def stack(rng):
    """A recurrent cell that pushes to and pops from a differentiable stack."""
    width, depth, cell, symbols, batch = 64, 12, 16, 20, sequences(rng, 20)
    body = f"""
      @total(fn (%words: {IDS}) {{
        let %h = zeros(shape=[1, {width}], dtype="float32");
        let %empty = zeros(shape=[{depth}, {cell}], dtype="float32");
        sum(@repeat(0, ndarray_size(%words, dtype="int32"), (%h, %empty),
          fn (%t, %s: ({of(1, width)}, {of(depth, cell)})) {{
            let %top = strided_slice(%s.1, begin=[0], end=[1], strides=[1]);
            let %next = tanh(take(%table, take(%words, %t), axis=0)
              + nn.dense(concatenate((%s.0, %top), axis=1), %recur));
            let %act = nn.softmax(nn.dense(%next, %choose));
            let %pushed = concatenate((sigmoid(nn.dense(%next, %write)),
              strided_slice(%s.1, begin=[0], end=[{depth - 1}], strides=[1])));
            let %popped = concatenate((strided_slice(%s.1, begin=[1], end=[{depth}], strides=[1]),
              zeros_like(%top)));
            (%next, take(%act, 0) * %pushed + take(%act, 1) * %popped + take(%act, 2) * %s.1)
          }}).0)
      }}, %batch)"""
    words, real = padded(batch)

    def loss(w):
        h, held = torch.zeros(BATCH, width), torch.zeros(BATCH, depth, cell)
        for x, live in zip(F.embedding(words.T, w["table"]).unbind(), real.T, strict=True):
            new = (x + F.linear(torch.cat([h, held[:, 0]], 1), w["recur"])).tanh()
            push, pop, stay = F.linear(new, w["choose"]).softmax(1)[..., None, None].unbind(1)
            pushed = torch.cat([F.linear(new, w["write"]).sigmoid()[:, None], held[:, :-1]], 1)
            held = push * pushed + pop * F.pad(held[:, 1:], (0, 0, 0, 1)) + stay * held
            h = torch.where(live[:, None], new, h)
        return h.sum()

    shapes = {"table": (symbols, width), "recur": (width, width + cell)}
    return IDS, body, weights_of(rng, **shapes, choose=(3, width), write=(cell, width)), batch, loss


def graph_attention(rng):
    """Two layers that weigh each node's edges by a softmax, beside one union of the graphs."""
    width, batch = 48, []
    for size in rng.integers(10, 50, BATCH):
        ends = [np.append(np.arange(size), rng.integers(size, size=3 * size)) for _ in range(2)]
        batch.append((rng.standard_normal((size, width), "float32"), *np.int32(ends)))
    example = f"({of('?', width)}, {IDS}, {IDS})"
    body = f"""
      @total(fn (%graph: {example}) {{
        let %into = expand_dims(%graph.2, axis=0);
        let %last = @repeat(0, 2, %graph.0, fn (%layer, %x: {of("?", width)}) {{
          let %h = nn.dense(%x, %project);
          let %own = nn.dense(%h, %receiver);
          let %edges = take(nn.dense(%h, %sender), %graph.1, axis=0) + take(%own, %graph.2, axis=0);
          let %share = exp(nn.leaky_relu(%edges, alpha=0.2f));
          let %sent = %share * take(%h, %graph.1, axis=0);
          tanh(scatter_nd(zeros_like(%h), %into, %sent, mode="add")
            / scatter_nd(zeros_like(%own), %into, %share, mode="add"))
        }});
        let %pooled = mean(%last, axis=[0]);
        sum(%pooled * %pooled)
      }}, %batch)"""
    sizes = torch.tensor([len(x) for x, _, _ in batch])
    firsts = (sizes.cumsum(0) - sizes).tolist()
    nodes = torch.as_tensor(np.concatenate([x for x, _, _ in batch]))
    edges = [np.stack(ends) + first for (_, *ends), first in zip(batch, firsts, strict=True)]
    (source, target), graph = (
        torch.as_tensor(np.hstack(edges)).long(),
        torch.repeat_interleave(sizes),
    )

    def loss(w):
        x = nodes
        for _ in range(2):
            h = F.linear(x, w["project"])
            own, other = F.linear(h, w["receiver"]), F.linear(h, w["sender"])
            share = F.leaky_relu(
                other.index_select(0, source) + own.index_select(0, target), 0.2
            ).exp()
            summed = torch.zeros_like(h).index_add(0, target, share * h.index_select(0, source))
            x = (summed / torch.zeros_like(own).index_add(0, target, share)).tanh()
        return (torch.zeros(BATCH, width).index_add(0, graph, x) / sizes[:, None]).square().sum()

    shapes = {"project": (width, width), "sender": (1, width), "receiver": (1, width)}
    return example, body, weights_of(rng, **shapes), batch, loss


def alignment(rng):
    """Soft dynamic time warping, cell by cell, beside whole anti-diagonals of all the pairs."""
    length, width = 24, 16
    batch = [tuple(pair) for pair in rng.standard_normal((8, 2, length, width), "float32")]
    example, row = f"({of(length, width)}, {of(length, width)})", of(length + 1)
    body = f"""
      let %far = full(1000f, shape=[{length + 1}], dtype="float32");
      let %set = fn (%row: {row}, %j: int32, %x: float32) {{
        scatter(%row, reshape(%j, newshape=[1]), reshape(%x, newshape=[1]), axis=0)
      }};
      @total(fn (%pair: {example}) {{
        let %costs = -nn.dense(tanh(nn.dense(%pair.0, %embed)), tanh(nn.dense(%pair.1, %embed)));
        take(@repeat(0, {length}, %set(%far, 0, 0f), fn (%i, %above: {row}) {{
          @repeat(0, {length}, %far, fn (%j, %row: {row}) {{
            let %ways = stack((take(%above, %j), take(%above, %j + 1), take(%row, %j)), axis=0);
            %set(%row, %j + 1, take(%costs, %i * {length} + %j) - logsumexp(-%ways))
          }})
        }}), {length})
      }}, %batch)"""
    pairs, far = torch.as_tensor(np.array(batch)), torch.full((len(batch), length + 1), 1000.0)

    def loss(w):
        a, b = F.linear(pairs, w["embed"]).tanh().unbind(1)
        costs, before, last = -(a @ b.mT).flip(2), F.pad(far[:, 1:], (1, 0)), far
        for step in range(2 * length - 1):
            low, high = max(0, step - length + 1), min(step + 1, length)
            ways = torch.stack(
                [before[:, low:high], last[:, low:high], last[:, low + 1 : high + 1]]
            )
            cells = costs.diagonal(length - 1 - step, 1, 2) - (-ways).logsumexp(0)
            before, last = last, F.pad(cells, (low + 1, length - high), value=1000.0)
        return last[:, -1].sum()

    return example, body, weights_of(rng, embed=(width, width)), batch, loss


def sets(rng):
    """Point clouds: each point meets its set's maximum, beside padded and masked clouds."""
    width = 64
    batch = [rng.standard_normal((n, 3), "float32") for n in rng.integers(10, 100, BATCH)]
    body = f"""
      @total(fn (%points: {of("?", 3)}) {{
        let %h = nn.relu(nn.dense(%points, %lift) + %bias);
        let %mixed = tanh(nn.dense(%h - max(%h, axis=[0], keepdims=True), %mix));
        -take(nn.log_softmax(nn.dense(mean(%mixed, axis=[0], keepdims=True), %out)), 0)
      }}, %batch)"""
    points, real = padded(batch)
    mask = real[..., None].float()

    def loss(w):
        h = F.linear(points, w["lift"], w["bias"]).relu() * mask
        mixed = F.linear(h - h.amax(1, keepdim=True), w["mix"]).tanh() * mask
        return -F.linear(mixed.sum(1) / mask.sum(1), w["out"]).log_softmax(1)[:, 0].sum()

    shapes = {"lift": (width, 3), "bias": (width,), "mix": (width, width), "out": (10, width)}
    return of("?", 3), body, weights_of(rng, **shapes), batch, loss


def experts(rng):
    """Each token goes through the expert that its gate prefers. The peer sorts the tokens."""
    symbols, width, hidden, count, batch = 1000, 128, 256, 8, sequences(rng, 1000)
    body = f"""
      @total(fn (%words: {IDS}) {{
        @repeat(0, ndarray_size(%words, dtype="int32"), 0f, fn (%t, %sum: float32) {{
          let %x = take(%table, take(%words, %t), axis=0);
          let %gates = nn.softmax(nn.dense(%x, %gate));
          let %k = argmax(%gates);
          let %inner = tanh(nn.dense(%x, take(%up, %k, axis=0)));
          let %y = take(%gates, %k) * nn.dense(%inner, take(%down, %k, axis=0));
          %sum + sum(%y * %y)
        }})
      }}, %batch)"""
    words = torch.as_tensor(np.concatenate(batch))

    def loss(w):
        x = F.embedding(words, w["table"])
        gates, chosen = F.linear(x, w["gate"]).softmax(1).max(1)
        order, sizes = chosen.argsort(), chosen.bincount(minlength=count).tolist()
        groups = zip(x[order].split(sizes), w["up"].unbind(), w["down"].unbind(), strict=True)
        y = torch.cat([F.linear(F.linear(rows, up).tanh(), down) for rows, up, down in groups])
        return (gates[order, None] * y).square().sum()

    shapes = {"table": (symbols, width), "gate": (count, width)}
    shapes |= {"up": (count, hidden, width), "down": (count, width, hidden)}
    return IDS, body, weights_of(rng, **shapes), batch, loss


def tied_language_model(rng):
    """A recurrent language model whose output layer is its table of words, transposed."""
    symbols, width, batch = 1000, 128, sequences(rng, 1000)
    body = f"""
      @total(fn (%words: {IDS}) {{
        let %start = (zeros(shape=[{width}], dtype="float32"), 0f);
        @repeat(1, ndarray_size(%words, dtype="int32"), %start,
          fn (%t, %s: ({of(width)}, float32)) {{
            let %h = tanh(nn.dense(%s.0, %cell) + take(%table, take(%words, %t - 1), axis=0));
            let %scores = nn.log_softmax(nn.matmul(%h, transpose(%table)));
            (%h, %s.1 - take(%scores, take(%words, %t)))
          }}).1
      }}, %batch)"""
    words, real = padded(batch)

    def loss(w):
        states = [torch.zeros(len(batch), width)]
        for x in F.embedding(words[:, :-1], w["table"]).unbind(1):
            states.append((F.linear(states[-1], w["cell"]) + x).tanh())
        scores = F.linear(torch.stack(states[1:], 1)[real[:, 1:]], w["table"])
        return F.cross_entropy(scores, words[:, 1:][real[:, 1:]].long(), reduction="sum")

    return IDS, body, weights_of(rng, table=(symbols, width), cell=(width, width)), batch, loss


def beam_search(rng):
    """The scores of the five best continuations of each prompt, after twelve steps."""
    symbols, kept, width, steps, batch = 200, 5, 128, 12, sequences(rng, 200)[:8]
    body = f"""
      @total(fn (%words: {IDS}) {{
        let %prompt = mean(take(%table, %words, axis=0), axis=[0], keepdims=True);
        let %start = (broadcast_to(%prompt, shape=[{kept}, {width}]),
          arange(0, {kept}, 1, dtype="int32"), zeros(shape=[{kept}], dtype="float32"));
        sum(@repeat(0, {steps}, %start,
          fn (%t, %s: ({of(kept, width)}, Tensor[({kept}), int32], {of(kept)})) {{
            let %h = tanh(nn.dense(%s.0, %cell) + take(%table, %s.1, axis=0));
            let %scores = nn.log_softmax(10f * nn.dense(%h, %out)) + expand_dims(%s.2, axis=1);
            let %best = topk(reshape(%scores, newshape=[-1]), k={kept}, dtype="int32");
            (take(%h, %best.1 / {symbols}, axis=0), floor_mod(%best.1, {symbols}), %best.0)
          }}).2)
      }}, %batch)"""
    words, real = padded(batch)
    shares = real / real.sum(1, keepdim=True)

    def loss(w):
        h = shares[:, None] @ F.embedding(words, w["table"])
        last, totals = torch.arange(kept), torch.zeros(kept)
        for _ in range(steps):
            h = (F.linear(h, w["cell"]) + F.embedding(last, w["table"])).tanh()
            scores = (10 * F.linear(h, w["out"])).log_softmax(2) + totals[..., None]
            totals, best = scores.flatten(1).topk(kept)
            h, last = h.take_along_dim(best[..., None] // symbols, 1), best % symbols
        return totals.sum()

    shapes = {"table": (symbols, width), "cell": (width, width), "out": (symbols, width)}
    return IDS, body, weights_of(rng, **shapes), batch, loss


def tiny_perceptron(rng):
    """A list of 512 rows through 32-64-10 with a layer norm, beside one matrix of them."""
    rows = rng.standard_normal((512, 1, 32), "float32")
    body = f"""
      @total(fn (%x: {of(1, 32)}) {{
        let %h = nn.layer_norm(nn.relu(nn.dense(%x, %inner) + %bias), %gain, %shift);
        -take(nn.log_softmax(nn.dense(%h, %out)), 0)
      }}, %batch)"""
    matrix = torch.as_tensor(rows[:, 0])

    def loss(w):
        h = F.linear(matrix, w["inner"], w["bias"]).relu()
        h = F.layer_norm(h, [64], w["gain"], w["shift"])
        return -F.linear(h, w["out"]).log_softmax(1)[:, 0].sum()

    shapes = {"inner": (64, 32), "bias": (64,), "gain": (64,), "shift": (64,), "out": (10, 64)}
    return of(1, 32), body, weights_of(rng, **shapes), list(rows), loss


def _runners(model):
    example, body, weights, batch, loss = model(np.random.default_rng(0))
    declared = ", ".join(f"%{name}: {of(*array.shape)}" for name, array in weights.items())
    text = f"{HEADER}\ndef @main(%batch: List[{example}], {declared}) {{{body}\n}}"
    gradient, frozen = relay.value_and_grad(text, wrt=list(weights)), relay.freeze(batch)
    tensors = {name: torch.tensor(array, requires_grad=True) for name, array in weights.items()}

    def ours():
        value, gradients = gradient(frozen, *weights.values())
        return [value, *gradients]

    def peer():
        value = loss(tensors)
        return [value.detach(), *torch.autograd.grad(value, list(tensors.values()))]

    return ours, peer


MODELS = {
    model.__name__: partial(_runners, model)
    for model in (
        hmm,
        transformer,
        stack,
        graph_attention,
        alignment,
        sets,
        experts,
        tied_language_model,
        beam_search,
        tiny_perceptron,
    )
}

if __name__ == "__main__":
    use_one_thread()
    print(f"{'model':20}{'ours ms':>9}{'PyTorch ms':>12}{'ratio':>7}")
    for name in sys.argv[1:] or MODELS:
        own, theirs, ratio = race(*MODELS[name](), rounds=11)
        print(f"{name:20}{own * 1e3:9.2f}{theirs * 1e3:12.2f}{ratio:7.2f}", flush=True)
