"""Plans for convolution and its two adjoints.

All three relate an image, a weight and the features that these give, whichever is the result.
Here every axis has a letter, whatever the layout: N for the batch, G for the groups, I and O for a
group's input and output channels, and D, H and W. The window's taps are d, h and w.

Note [Which axis fills a vector]
A convolution is a contraction, whose columns are usually the result's channels. If a group has
only a few, they are the places of a row where those are adjacent in memory, or else the groups.
With a window of one tap, all the places are adjacent, and they are the columns of a plain product.

A convolution with few places would spend its time copying the weight into panels. Its patches are
copied out instead and multiplied as any other rows are, so that those of many examples are batched.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from relaylite.ir.dtypes import is_float
from relaylite.ops.nn import convolution
from relaylite.ops.nn.windows import Window, spatial_letters
from relaylite.ops.taps import Taps
from relaylite.runtime.vm.kernels.simd import item_bytes
from relaylite.runtime.vm.plans.builder import Builder, Planner, Request, Value
from relaylite.runtime.vm.plans.contraction import Loop, Nest, by_adjacent_rows, contracted
from relaylite.runtime.vm.plans.taps import weighted_sums

#: Fewer channels or adjacent places than this would leave most of a vector empty.
_NARROW = 8
#: See Note [Which axis fills a vector].
_FEW_PLACES = 48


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
        result = self.builder.zeros(self.builder.shape(call.result.dims, dtype))
        values = dict(zip(roles, [*operands, result], strict=True))
        given = convolution.given_layouts(standard, **call.attributes)
        layouts = dict(zip(roles, given, strict=True))
        self.spatial = spatial_letters(len(standard[0]) - 2)
        self.image = _grouped(values["x"], layouts["x"], "C", "I", groups)
        self.features = _grouped(values["y"], layouts["y"], "C", "O", groups)
        # A transposed convolution names the channels from its own side.
        names = str.maketrans("DHWIO", "dhwOI" if roles.endswith("x") else "dhwIO")
        weight = _Tensor(values["w"], layouts["w"].translate(names))
        if weight.size("I") == self.image.size("I"):
            self.weight = _grouped(*weight, "O", "O", groups)
        else:  # see `is_stacked`
            self.weight = _Tensor(weight.value, weight.letters.translate(str.maketrans("OI", "GO")))
        self.window = Window.of([weight.size(x) for x in self.spatial.lower()], **call.attributes)

    def margins(self) -> dict[str, tuple[int, int]]:
        """The zeros around the image that the window sees."""
        widths = {}
        for axis, (letter, before) in enumerate(zip(self.spatial, self.window.before, strict=True)):
            end = self.window.span(axis, self.features.size(letter)) - before
            widths[letter] = before, max(0, end - self.image.size(letter))
        return widths

    def steps_in(self, image: _Tensor) -> dict[str, int]:
        """How far each axis of the features and of the weight moves in a padded image."""
        steps = {letter: image.step(letter) for letter in "NGI"}
        for axis, letter in enumerate(self.spatial):
            steps[letter] = self.window.strides[axis] * image.step(letter)
            steps[letter.lower()] = self.window.dilation[axis] * image.step(letter)
        return steps


class _Contracted:
    """Computes a convolution as a contraction."""

    def __init__(self, whole: _Convolution) -> None:
        self.whole, self.builder = whole, whole.builder

    def _columns(self, channels: str, left: _Tensor, places_can: bool) -> str:
        weight, last = self.whole.weight, left.letters[-1]
        if weight.size(channels) >= _NARROW:
            return channels
        if last in self.whole.spatial and places_can and left.size(last) > _NARROW:
            return last
        return "G" if weight.size("G") > weight.size(channels) else channels

    def _framed(self, tensor: _Tensor, columns: str, widths: dict[str, tuple[int, int]]) -> _Tensor:
        if columns == "G":
            tensor = tensor.arranged(self.builder, tensor.letters.replace("G", "") + "G")
        return tensor.padded(self.builder, widths)

    def _run(self, nests: Sequence[Nest], out: _Tensor, left: _Tensor, right: _Tensor) -> Value:
        if len(nests) == 1 and (exchanged := by_adjacent_rows(nests[0], self.whole.dtype)):
            nests, left, right = [exchanged], right, left
        plan = contracted(nests, self.whole.dtype)
        result: Value = self.builder.apply(plan, out.value.shape, left.value, right.value)
        return result

    def _sliding(self, out: _Tensor, right: _Tensor, columns: str) -> Value:
        """The features or the weight: the other of the two, times what the window sees."""
        image = self._framed(self.whole.image, columns, self.whole.margins())
        steps = self.whole.steps_in(image)
        loops = {
            x: Loop(max(out.size(x), right.size(x)), out.step(x), steps.get(x, 0), right.step(x))
            for x in dict.fromkeys(out.letters + right.letters)
        }
        return self._run([_nest(loops, columns)], out, image, right)

    def _slides_by_one(self) -> bool:
        strides = dict(zip(self.whole.spatial, self.whole.window.strides, strict=True))
        return strides.get(self.whole.image.letters[-1]) == 1

    def features(self) -> Value:
        columns = self._columns("O", self.whole.image, self._slides_by_one())
        return self._sliding(self.whole.features, self.whole.weight, columns)

    def weight(self) -> Value:
        image, weight, features = self.whole.image, self.whole.weight, self.whole.features
        # If the columns are the places of a row, each has sums of its own at first.
        dims = *weight.value.dims, features.size(image.letters[-1])
        has_room = math.prod(dims) <= image.value.shape.elements
        columns = self._columns("O", image, self._slides_by_one() and has_room)
        if columns not in self.whole.spatial:
            return self._sliding(weight, features, columns)
        zeros = self.builder.zeros(self.builder.shape(dims, self.whole.dtype))
        apart = self._sliding(_Tensor(zeros, weight.letters + columns), features, columns)
        total: Value = self.builder.call("sum", apart, axis=-1)
        return total

    def image(self) -> Value:
        """Each phase of the image, along every axis, is a convolution of the features."""
        image, weight, features = self.whole.image, self.whole.weight, self.whole.features
        if not image.value.shape.size:
            return self.builder.zeros(image.value.shape)
        phases = {
            letter: list(_phases(self.whole.window, axis, image.size(letter)))
            for axis, letter in enumerate(self.whole.spatial)
        }
        widths = {x: _margins(along, features.size(x)) for x, along in phases.items()}
        columns = self._columns("I", features, True)
        tensors = image, self._framed(features, columns, widths), weight
        shared = {
            x: Loop(max(t.size(x) for t in tensors), *(t.step(x) for t in tensors)) for x in "NGIO"
        }
        nests = []
        for chosen in product(*phases.values()):
            loops, start = dict(shared), np.zeros(3, np.int64)
            for letter, (places, taps, sources) in zip(phases, chosen, strict=True):
                tap = letter.lower()
                out, left, right = image.step(letter), tensors[1].step(letter), weight.step(tap)
                loops[letter] = Loop(len(places), out * places.step, left)
                loops[tap] = Loop(len(taps), 0, left * sources.step, right * taps.step)
                first = widths[letter][0] + sources.start
                start += out * places.start, left * first, right * taps.start
            nests.append(_nest(loops, columns)._replace(start=start.tolist()))
        return self._run(nests, *tensors)


def _nest(loops: dict[str, Loop], columns: str) -> Nest:
    return Nest([loop for letter, loop in loops.items() if letter != columns], loops[columns])


class _Batched:
    """Computes a convolution of one group as a product with a row for each place."""

    def __init__(self, whole: _Convolution) -> None:
        self.whole, self.builder = whole, whole.builder
        self.places, self.filters = f"N{whole.spatial}G", whole.weight.size("O")
        self.depth = whole.weight.letters.replace("GO", "")
        self.filters_first = whole.weight.letters.startswith("G")

    @staticmethod
    def suits(whole: _Convolution) -> bool:
        weight, places = whole.weight, whole.features.value.shape.elements // whole.weight.size("O")
        is_matrix = weight.letters.startswith("GO") or weight.letters.endswith("GO")
        return (
            is_matrix and weight.size("G") == 1 and places <= _FEW_PLACES and is_float(whole.dtype)
        )

    def _sizes(self, letters: str) -> list[int]:
        return [max(self.whole.features.size(x), self.whole.weight.size(x)) for x in letters]

    def _patches(self) -> Value:
        frame = self.whole.image.padded(self.builder, self.whole.margins())
        steps, letters = self.whole.steps_in(frame), self.places + self.depth
        strides = [steps[letter] // item_bytes(self.whole.dtype) for letter in letters]
        seen: Value = self.builder.call(
            "strided_view", frame.value, dims=self._sizes(letters), strides=strides
        )
        return seen.reshaped([math.prod(self._sizes(x)) for x in (self.places, self.depth)])

    def _overlaps(self) -> Taps:
        """For each place of the image, the pairs of a tap and a place of the window that see it."""
        whole = self.whole
        dims = [whole.image.size(letter) for letter in whole.spatial]
        sources, inside = np.zeros((), np.int64), np.ones((), bool)
        for axis, count in enumerate(self._sizes(whole.spatial)):
            along = whole.window.sources(axis, count).T
            sources = np.add.outer(sources * dims[axis], along)
            inside = np.logical_and.outer(inside, (along >= 0) & (along < dims[axis]))
        return Taps.of(math.prod(dims), sources.reshape(-1, 1), inside.reshape(-1, 1)).transposed()

    def _feature_rows(self) -> Value:
        rows = self.whole.features.arranged(self.builder, f"{self.places}O").value
        return rows.reshaped((rows.shape.elements // self.filters, self.filters))

    def _matrix(self) -> Value:
        weight = self.whole.weight.value
        dims = self.filters, weight.shape.elements // self.filters
        return weight.reshaped(dims if self.filters_first else dims[::-1])

    def features(self) -> Value:
        letters = f"{self.places}O"
        rows = self.builder.call(
            "nn.matmul", self._patches(), self._matrix(), transpose_b=self.filters_first
        )
        result = _Tensor(rows.reshaped(self._sizes(letters)), letters)
        return result.arranged(self.builder, self.whole.features.letters).value

    def weight(self) -> Value:
        factors = [self._feature_rows(), self._patches()]
        ordered = factors if self.filters_first else factors[::-1]
        result: Value = self.builder.call("nn.matmul", *ordered, transpose_a=True)
        return result

    def image(self) -> Value:
        image, spatial, letters = self.whole.image, self.whole.spatial, self.places + self.depth
        rows = self.builder.call(
            "nn.matmul", self._feature_rows(), self._matrix(), transpose_b=not self.filters_first
        )
        before, after = ("N", "GI") if image.letters.endswith("I") else ("NGI", "")
        pairs = "".join(letter.lower() + letter for letter in spatial)
        patches = _Tensor(rows.reshaped(self._sizes(letters)), letters)
        lined = patches.arranged(self.builder, before + pairs + after).value.reshaped(
            [math.prod(self._sizes(x)) for x in (before, pairs, after)]
        )
        sums, letters = (
            weighted_sums(self.builder, lined, {1: self._overlaps()}),
            before + spatial + after,
        )
        result = _Tensor(sums.reshaped([image.size(letter) for letter in letters]), letters)
        return result.arranged(self.builder, image.letters).value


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


#: The end of an operator's name -> what it gives, and which tensors its operands and result are
_ROLES = {
    "": ("features", "xwy"),
    "transpose": ("image", "ywx"),
    "backward_weight": ("weight", "yxw"),
}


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
    wanted, roles = _ROLES[call.op.name.partition("_")[2]]
    whole = _Convolution(call, roles, dtype)
    way = _Batched(whole) if _Batched.suits(whole) else _Contracted(whole)
    value = getattr(way, wanted)().reshaped(result.dims)
    converted: Value = builder.call("cast", value, dtype=result.dtype)
    return converted


PLANNERS: dict[str, Planner] = dict.fromkeys(convolution.STANDARD_LAYOUTS, _planned)
