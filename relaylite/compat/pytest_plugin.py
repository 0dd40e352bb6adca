"""The pytest plugin behind `tvm.testing.plugin`: the `target` and `dev` fixtures, and the marks."""

import pytest

from relaylite.compat import targets
from relaylite.ir.tensor import Device

_MARKS = ("gpu", "llvm", "cuda", "opencl", "rocm", "vulkan", "metal", "tensorcore", "slow")


def pytest_configure(config: pytest.Config) -> None:
    for mark in _MARKS:
        config.addinivalue_line("markers", f"{mark}: a mark of TVM's test suite")


@pytest.fixture(params=["llvm"])
def target(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture
def dev(target: str) -> Device:
    if not targets.device_enabled(target):
        pytest.skip(f"needs {target}")
    return targets.device(target)


@pytest.fixture
def ctx(dev: Device) -> Device:
    """The device's name before 0.8."""
    return dev
