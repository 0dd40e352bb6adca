"""The kinds of executor that the tests hold to the same behaviour."""

KINDS = ["reference", "vm"]
