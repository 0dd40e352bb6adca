"""The Python front end: reads a function's source, and lowers it for the kinds of its arguments.

It is an interpreter that runs whatever is known, such as strings, shapes, classes and closures, and
emits IR for the rest. For `x` of shape (3,),

    def f(x, n):                     def @main(%x: Tensor[(3), float64], %n: int64) {
        total = 0.0                    let %f_loop = fn (%i: int64, %total: float64) {
        for i in range(n):               if (%i < %n) { %f_loop(%i + 1, %total + take(%x, %i)) }
            total += x[i]                else { %total }
        return total                   };
                                       %f_loop(0, 0.0) }

Read it in this order:

    kinds, values            what is known of a value, and how mutable objects are followed
    blocks, context          the code so far, and the state on one path through it
    packing, junction        how values cross from one path to the next
    flow, recursion          branches, loops and recursive functions
    expressions, statements, calls           the language
    table, vocabulary/, library/             the functions that a program may call
    arguments, outside, lowering, versions   from a call to the code that serves it
"""
