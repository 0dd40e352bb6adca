"""The part of the VM that Numba compiles. It is imported only when the code cache is cold.

Every function takes and returns 64-bit integers, works on raw addresses and never raises. One
that fails sets the machine's STATUS and returns 0; the call's whole heap is then thrown away, so
no failure path needs to release anything.
"""
