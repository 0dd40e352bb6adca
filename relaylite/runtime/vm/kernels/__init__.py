"""The VM's kernels. Each is compiled on first use, cached on disk, and called by address.

simd.py has the language that they are written in, and the one interface that the VM calls.
"""
