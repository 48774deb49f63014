"""The producer's side: send requests, and await their outcomes."""
