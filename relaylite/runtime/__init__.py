"""Running programs: the values, the reference evaluator and the executors."""

from relaylite.runtime.executor import CompiledFunction, Executor, create_executor
from relaylite.runtime.reference import ReferenceProgram
from relaylite.runtime.values import ADT, Closure, ConstructorValue, RefValue, tuple_object

__all__ = [
    "ADT",
    "Closure",
    "CompiledFunction",
    "ConstructorValue",
    "Executor",
    "RefValue",
    "ReferenceProgram",
    "create_executor",
    "tuple_object",
]
