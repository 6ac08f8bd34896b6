"""The eigenproblem of any number of views, with all of their columns or with a few."""
