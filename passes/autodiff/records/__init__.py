"""Reverse mode without closures or references, for programs in the flat form.

A routine is split in *halves*. The forward half also gives a *record* of the path that it took and
of what the backward half cannot work out again. The backward half takes that record, the routine's
parameters and the adjoints of its results, and gives the adjoints of its parameters:

    power(x, n) = if n == 0 then 1 else x * power(x, n - 1)

    forward(x, n) = if n == 0 then (1, Path0) else let (y, r) = forward(x, n - 1)
                                                   in (x * y, Path1(y, r))
    backward(Path0, x, d, dx) = dx
    backward(Path1(y, r), x, d, dx) = backward(r, x, d * x, dx + d * y)

Where a result's adjoint is known before the call, one *joint* routine does both, with no record.

    activity            what needs a derivative
    shapes              which sizes are equal, so that a shape is kept in place of a tensor
    templates           the operators' rules, as routines
    adjoints            sums of adjoints, and the flags that say whether there are any
    data_adjoints       the adjoints of lists, trees and other data
    paths               the ways through a routine, and what stays the same around a loop
    saving              what to record and what to compute again
    sweep               the backward steps of a block
    halves, joint       the routines of the derivative
    derivatives         the whole
"""
