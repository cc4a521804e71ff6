"""Several precisions: the groups and their penalties, and the search for the best precisions."""
