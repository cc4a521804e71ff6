"""The evidence with α and β integrated out."""
