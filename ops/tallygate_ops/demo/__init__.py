"""`tallygate demo`: the whole product on this machine, on a few sample documents."""
