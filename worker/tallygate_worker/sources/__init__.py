"""Reading documents from the user's tables."""
