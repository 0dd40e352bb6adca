"""Passes that remove work: dead code, constants, common subexpressions and peepholes."""
