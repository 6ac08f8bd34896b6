"""The search for components that use a given number of columns."""
