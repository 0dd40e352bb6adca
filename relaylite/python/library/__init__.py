"""The part of the vocabulary that is written in the Python that we compile.

None of it is ever run. It is inlined like a user's helper, and an error in it is placed at the
user's call.
"""
