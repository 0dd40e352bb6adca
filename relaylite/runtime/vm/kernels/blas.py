"""The addresses of SciPy's BLAS routines, which use the threads that the user allows."""

import ctypes
from functools import cache


@cache
def gemm_address(dtype: str) -> int:
    from scipy.linalg import cython_blas  # slow to import, and many programs have no product

    capsule = cython_blas.__pyx_capi__[{"float32": "sgemm", "float64": "dgemm"}[dtype]]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
        ("PyCapsule_GetName", ctypes.pythonapi)
    )
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return int(pointer_in(capsule, name_of(capsule)))
