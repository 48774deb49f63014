"""The worker: intake, judging and publishing."""
