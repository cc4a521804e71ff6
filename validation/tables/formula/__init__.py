"""Parse formulas and expand them to named columns, on the rows that all of them can use."""
