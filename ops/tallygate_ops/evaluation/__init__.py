"""`tallygate eval`: the production prompt, calls and gate over cases with known answers."""
