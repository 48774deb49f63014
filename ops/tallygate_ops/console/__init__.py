"""The hold queue in a browser: pages rendered here, on the functions that the commands call."""
