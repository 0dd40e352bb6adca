"""Writes operators.md from the registry. Run it as `python docs/write_operators.py`."""

from pathlib import Path

from relaylite.ir.attrs import REQUIRED
from relaylite.ops.fields import UNSET
from relaylite.ops.registry import BUILT_IN, DIFFERENTIABLE

PAGE = Path(__file__).with_name("operators.md")

INTRODUCTION = """\
# Operators

<!-- Written by docs/write_operators.py. Edit that file or the operators, and run it again. -->

Each entry shows a call as the text format spells it: operands, then attributes with their
defaults. `...` marks an attribute that has to be given. In Python, the builder of `nn.dense` is
`relaylite.nn.dense`, and `help` on a builder gives its own arguments and defaults.

- Elementwise operators broadcast as in NumPy. Operands must agree in dtype.
- Integers wrap on overflow. Their `divide` and `mod` truncate toward zero, and refuse a zero
  divisor.
- Of floats, `floor_divide` is `floor(a / b)`, as in Relay, so 1.0 by 0.1 gives 10. Python's and
  NumPy's `//` and `%` are `exact_floor_divide` and `exact_floor_mod`.
- A reduction with `axis=[]` reduces every axis, as in Relay, where NumPy reduces none.
- A builder picks the `dyn.` form when it is given an expression in place of a shape, an axis or a
  bound. The result's dimensions are then `Any`.
- `std` builds `sqrt` of `variance`, and `reverse_reshape` builds `contrib_reverse_reshape`.
  `mean_variance` and `mean_std` build pairs, and global pooling in one or three dimensions builds
  adaptive pooling. `std` and `mean_std` take the variance of float16 in float32, if the operand's
  type can be inferred when they are called.
- [Images and random numbers](images.md) has the rules of convolution, pooling, resizing and keys,
  and [numerical edges](kernels.md#numerical-edges) those of NaN, casts and shifts.
- Where **Gradient** says yes, the operator can be differentiated in both directions and to any
  order. The others count as constant. [Differentiation](autodiff.md) gives the conventions at
  kinks, and shows how to add an operator of your own.
"""


def group_of(name):
    if name.startswith("dyn."):
        return "Computed shapes"
    if name.startswith("random."):
        return "Random numbers"
    return "Neural networks" if name.startswith(("nn.", "image.")) else "Tensors"


def shown(default):
    if default is REQUIRED:
        return "..."
    if isinstance(default, str):
        return f'"{default}"'
    return str(
        list(default) if isinstance(default, tuple) else None if default is UNSET else default
    )


def row(op):
    parts = [name for name, _, _ in op.arguments]
    if op.schema is not None:
        parts += [f"{name}={shown(field.default)}" for name, field in op.schema.fields.items()]
    gradient = "yes" if op.name in DIFFERENTIABLE else ""
    return f"| `{op.name}({', '.join(parts)})` | {op.description} | {gradient} |"


def page():
    lines = [INTRODUCTION]
    for group in ("Tensors", "Neural networks", "Random numbers", "Computed shapes"):
        lines += [f"## {group}", "", "| Operator | Result | Gradient |", "|---|---|---|"]
        lines += [row(op) for name, op in sorted(BUILT_IN.items()) if group_of(name) == group]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
