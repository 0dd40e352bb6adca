"""Plans for convolution and its two adjoints, as contractions.

All three relate an image, a weight and the features that these give, whichever is the result.
Here every axis has a letter, whatever the layout: N for the batch, G for the groups, I and O for a
group's input and output channels, and D, H and W.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from relaylite.ir.dtypes import is_float
from relaylite.ops.nn import convolution
from relaylite.ops.nn.windows import Window, spatial_letters
from relaylite.runtime.vm.kernels.simd import item_bytes
from relaylite.runtime.vm.plans.builder import Builder, Planner, Request, Value
from relaylite.runtime.vm.plans.contraction import Loop, Nest, contracted

#: With fewer channels in a group, vectors are better filled by the groups.
_NARROW_GROUP = 8


class _Tensor(NamedTuple):
    """A tensor with a letter for each axis. For any other letter, it has size 1."""

    value: Value
    letters: str

    def size(self, letter: str) -> int:
        return self.value.dims[self.letters.index(letter)] if letter in self.letters else 1

    def step(self, letter: str) -> int:
        if letter not in self.letters:
            return 0
        later = self.value.dims[self.letters.index(letter) + 1 :]
        return math.prod(later) * item_bytes(self.value.dtype)

    def arranged(self, builder: Builder, letters: str) -> "_Tensor":
        order = [self.letters.index(letter) for letter in letters]
        return _Tensor(builder.call("transpose", self.value, axes=order), letters)

    def padded(self, builder: Builder, widths: dict[str, tuple[int, int]]) -> "_Tensor":
        if not any(map(any, widths.values())):
            return self
        zero = builder.zeros(builder.shape((), self.value.dtype))
        pairs = [widths.get(letter, (0, 0)) for letter in self.letters]
        return _Tensor(builder.call("nn.pad", self.value, zero, pad_width=pairs), self.letters)


def _grouped(value: Value, layout: str, letter: str, within: str, groups: int) -> _Tensor:
    """A tensor whose axis `letter` is cut into the groups, and `within` each."""
    axis, dims = layout.index(letter), value.dims
    cut = (*dims[:axis], groups, dims[axis] // groups, *dims[axis + 1 :])
    return _Tensor(value.reshaped(cut), layout.replace(letter, "G" + within))


class _Convolution:
    """The three tensors of a call. The one that is its result stands here as zeros."""

    def __init__(self, call: Request, roles: str, dtype: str) -> None:
        self.builder, self.dtype = call.builder, dtype
        standard, groups = convolution.STANDARD_LAYOUTS[call.op.name], call.attributes["groups"]
        operands = [self.builder.call("cast", x, dtype=dtype) for x in call.inputs]
        self.result = self.builder.shape(call.result.dims, dtype)
        values = dict(zip(roles, [*operands, self.builder.zeros(self.result)], strict=True))
        given = convolution.given_layouts(standard, **call.attributes)
        layouts = dict(zip(roles, given, strict=True))
        self.spatial = spatial_letters(len(standard[0]) - 2)
        self.image = _grouped(values["x"], layouts["x"], "C", "I", groups)
        self.features = _grouped(values["y"], layouts["y"], "C", "O", groups)
        weight = _Tensor(values["w"], layouts["w"])
        if roles.endswith("x"):  # a transposed convolution names the channels from its own side
            weight = _Tensor(weight.value, weight.letters.translate(str.maketrans("IO", "OI")))
        if weight.size("I") == self.image.size("I"):
            self.weight = _grouped(*weight, "O", "O", groups)
        else:  # see `is_stacked`
            self.weight = _Tensor(weight.value, weight.letters.translate(str.maketrans("OI", "GO")))
        self.window = Window.of([self.weight.size(x) for x in self.spatial], **call.attributes)

    def _is_lanewise(self, channels: str) -> bool:
        return self.weight.size(channels) < min(_NARROW_GROUP, self.weight.size("G"))

    def _left(self, tensor: _Tensor, channels: str, widths: Sequence[tuple[int, int]]) -> _Tensor:
        """The operand that is read in place, when the result has `channels`."""
        if self._is_lanewise(channels):
            tensor = tensor.arranged(self.builder, tensor.letters.replace("G", "") + "G")
        return tensor.padded(self.builder, dict(zip(self.spatial, widths, strict=True)))

    def _run(self, nests: Sequence[Nest], channels: str, *tensors: _Tensor) -> Value:
        """Add the loops over N, G, I and O to those over the spatial axes."""
        loops = {
            letter: Loop(max(x.size(letter) for x in tensors), *(x.step(letter) for x in tensors))
            for letter in "NGIO"
        }
        columns = loops.pop("G" if self._is_lanewise(channels) else channels)
        whole = [Nest([*loops.values(), *nest.loops], nest.start) for nest in nests]
        plan = contracted(whole, columns, self.dtype)
        result: Value = self.builder.apply(plan, self.result, tensors[1].value, tensors[2].value)
        return result

    def _sliding(self, result: _Tensor, right: _Tensor) -> Value:
        """The features or the weight: the other of the two, times what the window sees."""
        window, widths = self.window, []
        for axis, letter in enumerate(self.spatial):
            end = window.span(axis, self.features.size(letter)) - window.before[axis]
            widths.append((window.before[axis], max(0, end - self.image.size(letter))))
        image, loops = self._left(self.image, "O", widths), []
        for tensor, gaps in (self.features, window.strides), (self.weight, window.dilation):
            for letter, gap in zip(self.spatial, gaps, strict=True):
                side = {"out" if tensor is result else "right": tensor.step(letter)}
                loops.append(Loop(tensor.size(letter), left=gap * image.step(letter), **side))
        return self._run([Nest(loops)], "O", result, image, right)

    def to_features(self) -> Value:
        return self._sliding(self.features, self.weight)

    def to_weight(self) -> Value:
        return self._sliding(self.weight, self.features)

    def to_image(self) -> Value:
        """Each phase of the image, along every axis, is a convolution of the features."""
        image, weight = self.image, self.weight
        phases = [
            list(_phases(self.window, axis, image.size(letter)))
            for axis, letter in enumerate(self.spatial)
        ]
        widths = [
            _margins(along, self.features.size(letter))
            for along, letter in zip(phases, self.spatial, strict=True)
        ]
        features, nests = self._left(self.features, "I", widths), []
        for chosen in product(*phases):
            loops, start = [], np.zeros(3, np.int64)
            for letter, (places, taps, sources), (before, _) in zip(
                self.spatial, chosen, widths, strict=True
            ):
                out, left, right = (x.step(letter) for x in (image, features, weight))
                loops.append(Loop(len(places), out * places.step, left))
                loops.append(Loop(len(taps), 0, left * sources.step, right * taps.step))
                start += out * places.start, left * (before + sources.start), right * taps.start
            nests.append(Nest(loops, start.tolist()))
        return self._run(nests, "I", image, features, weight)


class _Phase(NamedTuple):
    """Places of the image, a stride apart, that the same taps of the window reach.

    The first place meets them at the features `sources`, and each later one a feature further on.
    """

    places: range
    taps: range
    sources: range


def _phases(window: Window, axis: int, length: int) -> Iterator[_Phase]:
    stride, gap, size = window.strides[axis], window.dilation[axis], window.size[axis]
    common = math.gcd(stride, gap)
    for first in range(min(stride, length)):
        reach = first + window.before[axis]
        tap = next((n for n in range(size) if (reach - n * gap) % stride == 0), size)
        taps, source = range(tap, size, stride // common), (reach - tap * gap) // stride
        sources = range(source, source - len(taps) * (gap // common), -(gap // common))
        yield _Phase(range(first, length, stride), taps, sources)


def _margins(phases: Sequence[_Phase], length: int) -> tuple[int, int]:
    """The zeros that the features need on either side."""
    reached = [phase for phase in phases if phase.taps]
    before = max([0, *(-phase.sources[-1] for phase in reached)])
    return before, max([0, *(phase.sources[0] + len(phase.places) - length for phase in reached)])


def _planned(call: Request) -> Value:
    builder, result = call.builder, call.result
    if not all(operand.size for operand in call.operands):
        return builder.zeros(result)
    # Integers wrap, so narrow ones can be multiplied in wider lanes.
    kind = "float" if is_float(result.dtype) else "int"
    dtype = f"{kind}{8 * max(4, item_bytes(result.dtype))}"
    if kind == "int":
        call = call._replace(
            inputs=[builder.call("cast", x, dtype=result.dtype) for x in call.inputs]
        )
    if call.op.name.endswith("_transpose"):
        value = _Convolution(call, "ywx", dtype).to_image()
    elif call.op.name.endswith("_backward_weight"):
        value = _Convolution(call, "yxw", dtype).to_weight()
    else:
        value = _Convolution(call, "xwy", dtype).to_features()
    converted: Value = builder.call("cast", value, dtype=result.dtype)
    return converted


PLANNERS: dict[str, Planner] = dict.fromkeys(convolution.STANDARD_LAYOUTS, _planned)
