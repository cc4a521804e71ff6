"""The solver for groups of dense columns, and its two factorisations."""
