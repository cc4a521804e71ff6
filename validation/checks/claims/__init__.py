"""The claims. Each module defines `checks(mode, seed)`, which the catalogue discovers."""
