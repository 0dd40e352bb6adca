"""How arguments enter the VM's memory, and results leave it."""
