"""These tests say `import tvm`, as legacy programs do."""

import pytest

from relaylite.compat import install

install()


@pytest.fixture
def follow():
    """Selects an era until the test ends."""
    yield install
    install()
