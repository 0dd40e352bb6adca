"""The classic networks: their weights, and ResNet beside its twin in PyTorch."""

import math

import numpy as np
import pytest

import relaylite as relay
from relaylite import testing
from relaylite.testing import layers, resnet


def weights_of(net):
    params = testing.run_infer_type(net).params
    return {p.name_hint: p.checked_type.concrete_shape for p in params if p.name_hint != "data"}


IMAGE = (3, 224, 224)


@pytest.mark.parametrize(
    ("net", "millions"),
    [
        (lambda: resnet.get_net(1, 1000, 18), 11.7),
        (lambda: resnet.get_net(1, 1000, 50), 25.5),
        (lambda: resnet.get_net(1, 10, 20, (3, 32, 32)), 0.3),
        (lambda: testing.resnet_3d.get_net(1, 400, 18), 33.4),
        (lambda: testing.mobilenet.get_net(layout="NHWC", image_shape=IMAGE[::-1]), 4.2),
        (lambda: testing.vgg.get_net(1, IMAGE, 1000, "float32", 16), 138.4),
        (lambda: testing.squeezenet.get_net(1, IMAGE, 1000, "1.0", "float32"), 1.2),
        (lambda: testing.densenet.get_net(121), 8.0),
        (lambda: testing.inception_v3.get_net(1, 1000, (3, 299, 299), "float32"), 23.8),
        (lambda: testing.dqn.get_net(1), 1.7),
        (lambda: testing.dcgan.get_net(1), 12.7),
    ],
)
def test_each_network_has_the_size_for_which_it_is_known(net, millions):
    learned = [shape for name, shape in weights_of(net()).items() if "moving" not in name]
    assert sum(map(math.prod, learned)) / 1e6 == pytest.approx(millions, abs=0.06)


def test_resnet_names_its_weights():
    shapes = weights_of(resnet.get_net(1, 1000, 18))
    assert shapes["bn_data_gamma"] == (3,) and shapes["conv0_weight"] == (64, 3, 7, 7)
    assert shapes["stage1_unit1_bn1_moving_mean"] == (64,) and shapes["fc1_bias"] == (1000,)
    assert shapes["stage1_unit1_sc_weight"] == (64, 64, 1, 1)
    with pytest.raises(relay.ArgumentError, match="num_layers: expected one of 18"):
        resnet.get_net(1, 1000, 19)


def test_a_layer_makes_only_the_weights_that_it_lacks():
    x, given = relay.var("data", shape=(1, 2, 4, 4)), relay.var("given")
    y = layers.conv2d_transpose(x, name="up", channels=3, kernel_size=2)
    y = layers.dense_add_bias(y, given, units=7, name="fc")
    expected = {"up_weight": (2, 3, 2, 2), "given": (7, 5), "fc_bias": (7,)}
    assert weights_of(relay.Function(relay.analysis.free_vars(y), y)) == expected
    with pytest.raises(relay.ArgumentError, match="needs name="):
        layers.conv2d(x)


@pytest.mark.parametrize(
    ("workload", "shape"),
    [
        (testing.synthetic.get_workload, (1, 3, 24, 12)),
        (lambda: testing.dcgan.get_workload(2, (3, 16, 32), 4, layout="NHWC"), (2, 16, 32, 3)),
    ],
)
def test_small_networks_run(workload, shape):
    mod, params = workload()
    data = np.random.default_rng(0).normal(size=mod["main"].params[0].checked_type.concrete_shape)
    found, expected = (
        relay.create_executor(kind, mod).evaluate()(data.astype("float32"), **params).numpy()
        for kind in ("vm", "reference")
    )
    assert found.shape == shape
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_resnet_18_stays_native_and_agrees_with_pytorch():
    pytest.importorskip("torch")
    from benchmarks import vision

    ours, theirs = vision.resnet_18(batch=2, side=40, training=True, dtype="float64")
    for found, expected in zip(ours(), theirs(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-9)
    assert all(row.native for row in ours.profile().operators)
