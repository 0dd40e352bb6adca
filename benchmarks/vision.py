"""Convolutional networks beside PyTorch. `--profile WORD` lists the operators of some."""

import argparse
from functools import partial

import numpy as np
import torch
from torch.nn import functional as F

import relaylite as relay
from benchmarks.measuring import race, use_one_thread
from relaylite import nn
from relaylite.testing import resnet


def _both(main, inputs, weights, twin, training=True):
    """`main` takes the inputs, then weights by name. `twin` takes a dict of the weights."""
    learned = [name for name in weights if "moving" not in name] if training else []
    function = relay.value_and_grad(main, wrt=learned) if training else relay.compile(main)
    w = {name: torch.tensor(x, requires_grad=name in learned) for name, x in weights.items()}

    def ours():
        result = function(*inputs, **weights)
        return [result[0], *result[1]] if training else [result]

    def theirs():
        with torch.inference_mode(not training):
            loss = twin(w)
        wanted = [w[name] for name in learned]
        gradients = torch.autograd.grad(loss, wanted, materialize_grads=True) if training else ()
        return [loss.detach(), *gradients]

    ours.profile = partial(function.profile, *inputs, **weights)
    return ours, theirs


def _normal(rng, *shape):
    return rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype("float32")


def _resnet_18_twin(w, x):
    def norm(x, name, scale=True):
        gamma = w[f"{name}_gamma"] if scale else torch.ones_like(w[f"{name}_gamma"])
        statistics = w[f"{name}_moving_mean"], w[f"{name}_moving_var"]
        return F.batch_norm(x, *statistics, gamma, w[f"{name}_beta"], eps=2e-5)

    x = F.conv2d(norm(x, "bn_data", scale=False), w["conv0_weight"], None, 2, 3)
    x = F.max_pool2d(norm(x, "bn0").relu(), 3, 2, 1)
    for stage, unit in np.ndindex(4, 2):
        name, stride = f"stage{stage + 1}_unit{unit + 1}", 2 if stage and not unit else 1
        y = norm(x, f"{name}_bn1").relu()
        shortcut = x if unit else F.conv2d(y, w[f"{name}_sc_weight"], None, stride)
        y = norm(F.conv2d(y, w[f"{name}_conv1_weight"], None, stride, 1), f"{name}_bn2").relu()
        x = F.conv2d(y, w[f"{name}_conv2_weight"], None, 1, 1) + shortcut
    return F.linear(norm(x, "bn1").relu().mean((2, 3)), w["fc1_weight"], w["fc1_bias"]).softmax(1)


def resnet_18(batch, side, training, dtype="float32"):
    """The loss is that of calling every image class 0."""
    rng = np.random.default_rng(0)
    mod, params = resnet.get_workload(batch, image_shape=(3, side, side), dtype=dtype)
    # Scales, shifts and statistics move off their ones and zeros, which would hide mistakes.
    weights = {
        name: x.numpy() + (rng.uniform(0, 0.1, x.shape).astype(dtype) if len(x.shape) == 1 else 0)
        for name, x in params.items()
    }
    images, net = rng.normal(size=(batch, 3, side, side)).astype(dtype), mod["main"]
    loss = -relay.mean(relay.log(relay.take(net.body, relay.const(0), axis=1)))

    def twin(w):
        return -_resnet_18_twin(w, torch.from_numpy(images))[:, 0].log().mean()

    return _both(relay.Function(net.params, loss), [images], weights, twin, training)


def separable_network():
    """A strided stem, two depthwise separable blocks and a decoder, on 16 images of 48 x 48."""
    rng = np.random.default_rng(0)
    shapes = {"stem": (32, 3, 3, 3), "depth1": (32, 1, 3, 3), "point1": (64, 32, 1, 1)}
    shapes |= {"depth2": (64, 1, 3, 3), "point2": (96, 64, 1, 1), "up": (96, 16, 4, 4)}
    weights = {name: _normal(rng, *shape) for name, shape in shapes.items()}
    images = rng.normal(size=(16, 3, 48, 48)).astype("float32")

    def features(x, w, conv, relu, pool, deconv):
        x = relu(conv(x, w["stem"], 2, 1, 1))
        x = pool(relu(conv(conv(x, w["depth1"], 1, 1, 32), w["point1"], 1, 0, 1)), 2, 2)
        x = relu(conv(conv(x, w["depth2"], 1, 1, 64), w["point2"], 1, 0, 1))
        return deconv(x, w["up"], 2, 1)

    def twin(w):
        y = features(
            torch.from_numpy(images),
            w,
            lambda x, w, stride, padding, groups: F.conv2d(x, w, None, stride, padding, 1, groups),
            F.relu,
            F.max_pool2d,
            lambda x, w, *geometry: F.conv_transpose2d(x, w, None, *geometry),
        )
        return F.interpolate(y, (48, 48), mode="bilinear").square().mean()

    x = relay.var("x", shape=images.shape)
    w = {name: relay.var(name, shape=shape) for name, shape in shapes.items()}
    y = features(
        x,
        w,
        lambda x, w, stride, padding, groups: nn.conv2d(x, w, stride, padding, 1, groups),
        nn.relu,
        nn.max_pool2d,
        nn.conv2d_transpose,
    )
    y = relay.image.resize2d(y, (48, 48))
    return _both(relay.Function([x, *w.values()], relay.mean(y * y)), [images], weights, twin)


_TEXT_NETWORK = """#[version = "0.0.5"]
def @main(%batch: List[Tensor[(?), int32]], %table: Tensor[(2000, 100), float32],
          %narrow: Tensor[(100, 100, 3), float32], %wide: Tensor[(100, 100, 5), float32],
          %out: Tensor[(5, 200), float32]) {
  @foldl(fn (%total, %words: Tensor[(?), int32]) {
    let %x = expand_dims(transpose(take(%table, %words, axis=0)), axis=0);
    let %a = max(nn.relu(nn.conv1d(%x, %narrow, padding=[1, 1])), axis=[2]);
    let %b = max(nn.relu(nn.conv1d(%x, %wide, padding=[2, 2])), axis=[2]);
    %total - take(nn.log_softmax(nn.dense(concatenate((%a, %b), axis=1), %out)), 0)
  }, 0f, %batch)
}"""


def text_network():
    """Two filter widths with a maximum over time, on 50 sentences, against one padded batch."""
    rng = np.random.default_rng(0)
    shapes = {"table": (2000, 100), "narrow": (100, 100, 3), "wide": (100, 100, 5), "out": (5, 200)}
    weights = {name: _normal(rng, *shape) for name, shape in shapes.items()}
    sentences = [rng.permutation(2000)[:n].astype("int32") for n in rng.integers(4, 36, 50)]
    ids = torch.nn.utils.rnn.pad_sequence([*map(torch.tensor, sentences)], True, -1)
    is_word = (ids >= 0)[:, None]

    def twin(w):
        x = F.embedding(ids.clamp(0), w["table"]).transpose(1, 2) * is_word
        found = [F.conv1d(x, w[name], padding="same") for name in ("narrow", "wide")]
        features = torch.cat([(y.relu() * is_word).max(2)[0] for y in found], 1)
        return -F.linear(features, w["out"]).log_softmax(1)[:, 0].sum()

    return _both(_TEXT_NETWORK, [relay.freeze(sentences)], weights, twin)


WORKLOADS = {
    "ResNet-18, inference on 1 of 224 x 224": partial(resnet_18, 1, 224, False),
    "ResNet-18, gradient of 4 of 224 x 224": partial(resnet_18, 4, 224, True),
    "Separable network, gradient": separable_network,
    "Text network, gradient": text_network,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", metavar="WORD")
    word = parser.parse_args().profile
    print(f"{'workload':42}{'ours ms':>9}{'peer ms':>9}{'ratio':>7}")
    for name, prepare in WORKLOADS.items():
        if word is None or word in name:
            ours, peer = prepare()
            own, theirs, ratio = race(ours, peer, rounds=7)
            print(f"{name:42}{own * 1e3:9.1f}{theirs * 1e3:9.1f}{ratio:7.2f}", flush=True)
            if word is not None:
                print(ours.profile())


if __name__ == "__main__":
    use_one_thread()
    main()
