"""examples/encoder_treelstm.py, on a tiny encoder that is made here: nothing is downloaded."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "not", "film", "##s"]
TREES = """(3 (3 good) (2 films))
(1 (1 bad) (2 film))
(0 (2 not) (3 (3 good) (2 film)))
(4 (3 (2 not) (1 bad)) (2 films))
"""


@pytest.fixture(scope="module")
def example():
    sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
    yield importlib.import_module("encoder_treelstm")
    del sys.path[0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It holds both the encoder and the trees."""
    folder = tmp_path_factory.mktemp("encoder")
    torch.manual_seed(0)
    sizes = {"dim": 16, "hidden_dim": 16, "n_layers": 1, "n_heads": 1}
    config = transformers.DistilBertConfig(vocab_size=len(PIECES), **sizes)
    transformers.DistilBertModel(config).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(PIECES))
    for name, repeats in ("train", 100), ("dev", 1), ("test", 1):
        (folder / f"{name}.txt").write_text(TREES * repeats)
    return folder


def test_a_words_vector_is_the_mean_of_its_pieces_whatever_the_padding(example, folder):
    rows = example.encode_words(folder, [["not", "good", "films"], ["bad"]])
    encoder, expected = transformers.AutoModel.from_pretrained(folder), []
    for ids, words in ([2, 7, 5, 8, 9, 3], [[1], [2], [3, 4]]), ([2, 6, 3], [[1]]):
        layers = encoder(torch.tensor([ids]), output_hidden_states=True).hidden_states
        expected += [layers[-1][0, pieces].mean(0).detach() for pieces in words]
    np.testing.assert_allclose(rows, np.stack(expected), atol=2e-3)


def test_it_learns_and_its_cache_is_for_one_input(example, folder, tmp_path, capsys):
    options = [str(folder), "--cache", str(tmp_path / "vectors.npz"), "--epochs", "3"]
    example.main([*options, "--encoder", str(folder)])
    assert capsys.readouterr().out.endswith("test accuracy 1.000\n")
    with pytest.raises(SystemExit, match="is for another encoder"):
        example.main([*options, "--encoder", str(tmp_path)])
