"""The centred scatter matrix of the views as an operator, and the ways to hold it."""
