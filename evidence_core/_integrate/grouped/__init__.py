"""The integral over the precisions of several groups."""
