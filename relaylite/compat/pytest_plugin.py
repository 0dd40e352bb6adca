"""The pytest plugin behind `tvm.testing.plugin`: the `target` and `dev` fixtures, and the marks."""

import pytest

from relaylite.compat import targets
from relaylite.ir.tensor import Device

_MARKS = ("gpu", "llvm", "cuda", "opencl", "rocm", "vulkan", "metal", "tensorcore", "slow")


def pytest_configure(config: pytest.Config) -> None:
    for mark in _MARKS:
        config.addinivalue_line("markers", f"{mark}: a mark of TVM's test suite")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """However a test came by its `target`, it is skipped if that is some other device's."""
    for item in items:
        target = item.callspec.params.get("target") if hasattr(item, "callspec") else None
        if targets.is_other_device(target):
            item.add_marker(pytest.mark.skip(reason=f"needs {target}"))


@pytest.fixture(params=["llvm"], scope="session")
def target(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture
def dev(target: str) -> Device:
    return targets.device(target)


@pytest.fixture
def ctx(dev: Device) -> Device:
    """The device's name before 0.8."""
    return dev
