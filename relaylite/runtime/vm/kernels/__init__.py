"""The VM's kernels. Each is compiled on first use, cached on disk, and called by address.

A kernel cannot fail: whatever could be wrong with its operands is checked before it is called.
"""
