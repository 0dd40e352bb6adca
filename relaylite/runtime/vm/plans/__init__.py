"""How an operator call runs, decided when the shapes of its operands are first met."""
