"""Present a result as text, tables and plots."""
