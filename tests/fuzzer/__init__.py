"""Random well-typed programs and damaged files, and what must hold for each of them.

The tests run a few of each. For a long run, from the root of the repository:

    PYTHONPATH=tests python -m fuzzer --programs 20000 --files 100000

| Modules                          | Job                                                    |
|----------------------------------|--------------------------------------------------------|
| sites, world, programs           | The generator's frame, and its Hypothesis strategy     |
| terms, effects, tensors, library | Its rules: each makes an expression of a given type    |
| indexing, failures, loops        | More rules: the primitives, what can fail, and sums    |
| properties, slopes, pipelines    | What is checked, with the help of trials and values    |
| tiers                            | That the interpreter and machine code agree            |
| python_programs                  | Python functions, compiled and held to CPython         |
| readers, mutations               | The readers of files, and the damage done to samples   |
| campaign                         | Runs of either kind, with a limit on each one's time   |
"""
