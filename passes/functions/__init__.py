"""Passes that change how functions are written: inlining, lifting, expanding, defunctionalising."""
