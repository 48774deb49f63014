"""The consumer's side: act on each accepted amount exactly once."""
