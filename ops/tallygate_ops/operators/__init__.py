"""What operators do. The command line and the console both call these functions."""
