"""Machine code gives the interpreter's bits, for a program and for its gradient."""

from helpers.tiers import bits, on_tier

from fuzzer.trials import compiled, outcome
from fuzzer.values import parts
from relaylite.passes.autodiff.closure_free import closure_free_gradient


def tiers_agree(trial):
    random = trial.program.random("tiers")
    gradient = None
    if not trial.fails and random.random() < 0.4:
        gradient = closure_free_gradient(trial.mod, "main", None)
    batching, results = random.random() < 0.7, {}
    # LLVM's optimiser would be a third of a whole run, and what is under test comes before it.
    forced = "compiled" if random.random() < 0.15 else "unoptimized"
    for tier in ("interpreted", forced):
        with on_tier(tier):
            function = compiled(gradient or trial.mod, "vm", batching=batching)
            results[tier] = [outcome(function, arguments) for arguments in trial.program.calls]
    for arguments, expected, slow, fast in zip(
        trial.program.calls, trial.expected, *results.values(), strict=True
    ):
        if gradient is None:
            trial.assert_agree(fast, expected, arguments, "in machine code")
        if isinstance(slow, Exception) or isinstance(fast, Exception):
            trial.assert_agree(fast, slow, arguments, "in machine code")
        else:
            same = list(map(bits, parts(slow))) == list(map(bits, parts(fast)))
            assert same, f"the interpreter gives {slow}, and machine code {fast}"
    trial.events.append(f"{'gradients' if gradient else 'programs'} run on both tiers, {forced}")
