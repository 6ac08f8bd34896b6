"""The eigenproblem of any number of views."""
