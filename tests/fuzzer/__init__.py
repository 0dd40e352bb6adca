"""Random well-typed programs and damaged files, and what must hold for each of them.

The tests run a few of each. For a long run, from the root of the repository:

    PYTHONPATH=tests python -m fuzzer --programs 20000 --files 100000
"""
