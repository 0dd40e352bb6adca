"""The second tier: hot functions, compiled to machine code through llvmlite.

    policy       samples the interpreter's calls, and decides what has paid for compiling
    flattening   inlines and specialises lowered routines, into steps on unboxed values
    operators    turns operator calls on scalars into arithmetic; `indexing`, into loads and stores
    functions    emits the steps as LLVM functions, with reference counts and the VM's stack
    entries      emits the doors through which the interpreter comes in

`values` and `steps` are the vocabulary of the middle, and `emitter` is that of the end. Compiled
code shares the interpreter's heap and deferred work, so a call can change tier at any function.
"""
