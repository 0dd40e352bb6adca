"""The used rows of a gradient are those that NumPy finds by reading it all, whatever its past."""

import mmap

import numpy as np
import pytest

import relaylite as relay
from relaylite.models import Adagrad, tables
from relaylite.models.tables import distinct, untouched_zeros, used_rows

LOOKUPS = """#[version = "0.0.5"]
def @main(%ids: List[int32], %table: Tensor[(?, 300), float32]) {
  @foldl(fn (%sum, %id) { %sum + sum(take(%table, %id, axis=0)) }, 0f, %ids)
}"""


def by_reading(array):
    return np.flatnonzero((array != 0).reshape(len(array), -1).any(axis=1)).tolist()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("row", [(1,), (7,), (300,), (1024,), (3, 1500)])
@pytest.mark.parametrize("skipped", [0, 3])
def test_single_elements_anywhere(dtype, row, skipped):
    rng, count = np.random.default_rng(0), 3_000_000 // np.prod(row)
    table = untouched_zeros((count, *row), dtype)[skipped:]
    assert not len(used_rows(table))
    flat = table.reshape(-1)
    flat[rng.integers(len(flat), size=200)] = rng.choice([1, -0.0, np.nan], 200)
    flat[[0, 2047, 2048, -1]] = 1
    assert used_rows(table).tolist() == by_reading(table)
    assert used_rows(table).tolist() == by_reading(table)  # now that every page has been read


@pytest.mark.parametrize("numbers", [[], [4], [2, 2], [7, 0, 7, 3, 0, 9]])
def test_distinct_numbers_come_in_order(numbers):
    assert distinct(np.array(numbers, int)).tolist() == sorted(set(numbers))


def test_a_mapped_file_has_content_on_pages_that_nobody_touched(tmp_path):
    table = np.zeros((5000, 300), "float32")
    table[2500, 7] = 1
    np.save(tmp_path / "table.npy", table)
    assert used_rows(np.load(tmp_path / "table.npy", mmap_mode="r")).tolist() == [2500]


@pytest.fixture(scope="module")
def gradient_of():
    function, table = relay.value_and_grad(LOOKUPS, wrt="table"), np.zeros((40_000, 300), "float32")
    return lambda ids: function(ids, table)[1]


def test_a_lookups_gradient_is_an_array_that_may_be_changed_before_the_step(gradient_of):
    for ids in [5, 39_999, 5], [17]:  # the second must not see what the first left in memory
        gradient, table = gradient_of(ids), np.zeros((40_000, 300), "float32")
        assert type(gradient) is np.ndarray
        gradient[ids[0]] = 0
        memoryview(gradient).cast("B").cast("f")[300 * 20_000 + 299] = -3
        Adagrad(0.5).step(table, gradient)
        assert by_reading(table) == sorted({20_000, *ids} - {ids[0]})
        np.testing.assert_allclose(table, -0.5 * np.sign(gradient))
        del gradient


def test_neither_the_gradient_nor_the_step_touches_other_pages(gradient_of):
    if not tables._system_tells():
        pytest.skip("this system does not tell which pages were touched")
    gradient = gradient_of(list(range(2000, 40_000, 4000)))
    Adagrad().step(np.zeros_like(gradient), gradient)
    # The allocator's own header may have brought in one huge page.
    assert len(tables._touched_pages(gradient)) * mmap.PAGESIZE < 4 << 20
