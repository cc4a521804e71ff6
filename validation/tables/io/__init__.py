"""Read a file or DataFrame into numeric and categorical columns."""
