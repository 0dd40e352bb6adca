"""Every release must open the files in stored/, which earlier ones wrote. Never regenerate them:
when a format changes, add a file of the new version beside the old."""

from pathlib import Path

import numpy as np
import pytest

from relaylite.formats import load_module, load_params, read_bytes
from relaylite.ir.equality import assert_structural_equal
from relaylite.ir.errors import RelayError
from relaylite.runtime import create_executor

STORED = Path(__file__).with_name("stored")
WEIGHTS = {
    "fc.weight": np.array([[1, 2], [-3, 0.5]], "float32"),
    "mask": np.array([True, False]),
    "step": np.array(7, "int64"),
    "half": np.array([0.5], "float16"),
    "none": np.zeros((0, 3), "uint8"),
}


@pytest.mark.parametrize(
    "name", ["model-0.0.4.rly", "model-0.0.5.rly", "model-1.json", "model-2.json"]
)
def test_a_stored_program_means_what_it_meant(name):
    mod = load_module(STORED / name)
    assert_structural_equal(mod, load_module(STORED / "model-0.0.5.rly"))
    assert mod.attrs["title"] == "stored"
    expected = x = np.array([[0.5, -1], [2, 0.25], [0, 1]], "float32")
    for gain in (0.5, -2):
        hidden = expected @ WEIGHTS["fc.weight"].T + [0.25, -1.5]
        expected = hidden * np.maximum(hidden, -0.1) * gain
    main = create_executor("reference", mod=mod).evaluate()
    column, steps = main(x=x, **{"fc.weight": WEIGHTS["fc.weight"]})
    np.testing.assert_allclose(column.numpy(), expected[:, 0], rtol=1e-5)
    assert steps.numpy() == 2


def test_stored_weights():
    found = load_params(STORED / "weights-0.params")
    assert list(found) == list(WEIGHTS)
    for name, expected in WEIGHTS.items():
        np.testing.assert_array_equal(found[name].numpy(), expected, strict=True)


@pytest.mark.parametrize(
    "name, current, newer",
    [
        ("model-0.0.5.rly", b'"0.0.5"', b'"0.0.6"'),
        ("model-0.0.5.rly", b'"relaylite_format": "1"', b'"relaylite_format": "3"'),
        ("model-1.json", b'"relaylite_format": "1"', b'"relaylite_format": "3"'),
        ("model-1.json", b'"0.19.0"', b'"0.21.0"'),
    ],
)
def test_a_newer_program_is_refused_for_its_version(tmp_path, name, current, newer):
    (tmp_path / name).write_bytes(read_bytes(STORED / name).replace(current, newer))
    with pytest.raises(RelayError, match="unknown .*version"):
        load_module(tmp_path / name)


def test_a_newer_text_is_refused_for_its_version_even_if_it_has_new_syntax(tmp_path):
    (tmp_path / "new.rly").write_text('#[version = "0.1.0"]\ndef @main() { 1 ~ 2 }')
    with pytest.raises(RelayError, match="new.rly:1:1: unknown text version '0.1.0'"):
        load_module(tmp_path / "new.rly")


def test_newer_weights_are_refused_for_their_version(tmp_path):
    data = bytearray(read_bytes(STORED / "weights-0.params"))
    data[8] = 1
    (tmp_path / "new.params").write_bytes(data)
    with pytest.raises(RelayError, match="new.params: byte 8: .* of unknown version 1"):
        load_params(tmp_path / "new.params")
