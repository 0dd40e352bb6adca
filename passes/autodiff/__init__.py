"""Automatic differentiation, from IR to IR.

`program` prepares the source. `activity` finds the tensors that need a derivative, in a
`flow_graph` over the `forms` of their types. `translation` rewrites the program around those, with
`twins` for the definitions that change and `boundary` for parameters and results; `reverse` and
`forward` are its two modes. `first_order` traces the program instead. All three copy the
operators' `rules`.
"""

from relaylite.passes.autodiff.transforms import gradient, hvp, jvp, vjp

__all__ = ["gradient", "hvp", "jvp", "vjp"]
