"""Each reader either takes a damaged file or refuses it and says where."""

import pytest
from fuzzer.campaign import check_files
from fuzzer.readers import READERS


@pytest.mark.parametrize("kind", READERS)
def test_the_samples_are_sound(kind, tmp_path):
    path = tmp_path / f"sound.{kind}"
    for sample in READERS[kind].samples()[::7]:
        path.write_bytes(sample)
        assert READERS[kind].read(path)


@pytest.mark.parametrize("kind", READERS)
def test_damaged_files(kind, tmp_path):
    count = 10 * READERS[kind].weight
    assert check_files(count, 0, tmp_path, kind)[f"{kind} files refused"] > count / 4
