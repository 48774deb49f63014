"""The gate: a pure function from a request, its policy, rows and claims to a verdict."""
