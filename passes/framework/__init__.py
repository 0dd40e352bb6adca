"""What every pass stands on: the manager, its context and instruments, effects and rewriting."""
