"""Targets and devices. Any can be named, but only the CPU exists."""

import json
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

from relaylite.ir.errors import RelayError
from relaylite.ir.tensor import CPU_NAMES, Device

#: DLPack's numbers.
_DEVICE_TYPES = {
    **dict.fromkeys(CPU_NAMES, 1),
    **dict.fromkeys(("cuda", "gpu", "nvptx"), 2),
    **dict.fromkeys(("opencl", "cl"), 4),
    "vulkan": 7,
    "metal": 8,
    "vpi": 9,
    "rocm": 10,
    "ext_dev": 12,
    "webgpu": 15,
    "hexagon": 16,
}


class TargetKind(NamedTuple):
    name: str


_entered: ContextVar[tuple["Target", ...]] = ContextVar("entered_targets", default=())


class Target:
    """A compiler target, from a string, a dict or another target. It changes nothing."""

    def __init__(self, target: Any, host: Any = None) -> None:
        if isinstance(target, str) and target.lstrip().startswith("{"):
            target = json.loads(target)
        if isinstance(target, Mapping):
            options = [f"-{key}={value}" for key, value in target.items() if key != "kind"]
            target = " ".join([target.get("kind", ""), *options])
        words = str(target).split()
        if not words:
            raise RelayError(f"Target: expected a name such as 'llvm', got {target!r}")
        self._text = " ".join(words)
        self.kind = TargetKind(words[0])
        self.target_name = words[0]
        self.keys = ["cpu" if words[0] in CPU_NAMES else words[0]]
        self.attrs = dict(word.lstrip("-").partition("=")[::2] for word in words[1:])
        self.host: Target | None = Target(host) if host else getattr(target, "host", None)

    @staticmethod
    def current(allow_none: bool = True) -> "Target | None":
        targets = _entered.get()
        if not (targets or allow_none):
            raise RelayError("no target has been entered with `with`")
        return targets[-1] if targets else None

    def with_host(self, host: Any = None) -> "Target":
        return Target(self, host)

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __repr__(self) -> str:
        return self._text


current_target = Target.current


def cuda_target(model: str = "unknown", arch: str | None = None, options: Any = None) -> Target:
    return Target(f"cuda -model={model}" + (f" -arch={arch}" if arch else ""))


def device(dev_type: Any, dev_id: int = 0) -> Device:
    """The device for a type number, a name or a target."""
    if isinstance(dev_type, Device):
        return dev_type
    if isinstance(dev_type, int):
        return Device(dev_type, dev_id)
    name, _, number = Target(dev_type).kind.name.partition(":")
    return Device(_DEVICE_TYPES.get(name, _DEVICE_TYPES["ext_dev"]), int(number or dev_id))


cpu, cuda, opencl, metal, rocm, vulkan = (
    partial(device, name) for name in ("cpu", "cuda", "opencl", "metal", "rocm", "vulkan")
)


@dataclass(frozen=True)
class VirtualDevice:
    """Where a value was meant to be placed."""

    device: Device | None = None
    target: Target | None = None
    memory_scope: str = ""


def device_enabled(target: Any) -> bool:
    return device(target).exist


enabled = device_enabled


def is_other_device(target: object) -> bool:
    """Whether `target` is a target or its text, and names a known device that is not the CPU."""
    words = str(target).split() if isinstance(target, str | Target) else []
    return bool(words) and words[0] in _DEVICE_TYPES and not device_enabled(target)


def enabled_targets() -> list[tuple[str, Device]]:
    return [("llvm", cpu())]
