"""The flat form, in which programs are specialised and differentiated without closures.

`partial.specialization` brings a program into it and `emission` takes it back to ordinary IR.
`code` defines the form and `data` its data types. `inlining`, `constants`, `invariants` and
`pruning` tidy it, with the help of `implications`.
"""
