"""Break a running deployment in every way that we know of, and check what it published."""
