"""Automatic differentiation, from IR to IR.

Take the gradient of `@main`, where

    def @scale(%x, %k) { %x * %k }
    def @main(%x) { @scale(%x, 3f) }

The parameter `%x` and the product are *active*: they lie on a path from a differentiated parameter
to the result. `%k` is not, and stays as it is. An active tensor that crosses a call travels in a
*box*, `(value, ref(adjoint))`. So `@scale` gets a *twin* that takes and gives boxes, and that
pushes its backward step onto the *tape*, a chain of closures:

    def @scale_grad(%tape, (%x, %dx), %k) {
      let %dy = ref(0f);
      push(%tape, fn () { %dx += ref_read(%dy) * %k });
      (%x * %k, %dy)
    }

The new `@main` is the *boundary*: it boxes its parameter, calls the twin, writes 1 to the result's
adjoint, runs the tape, and reads the parameter's adjoint.

    program                 prepares the source
    forms, flow_graph       follow each float tensor through calls, closures and data; the *form*
                            of `(float32, int32)` is that tuple with a graph node for the float
    activity                marks the active nodes of that graph
    translation             rewrites the program around them, with `twins` and `boundary`
    reverse, forward        its two modes: a box holds an adjoint's reference, or a tangent
    first_order             traces the program instead, when it has no recursion
    rules                   copies the operators' gradient rules, for all three

That is the general form. `pipeline`, which serves `value_and_grad`, first tries `closure_free`,
whose gradients keep `records/` in place of a tape.
"""

from relaylite.passes.autodiff.transforms import gradient, hvp, jvp, vjp

__all__ = ["gradient", "hvp", "jvp", "vjp"]
