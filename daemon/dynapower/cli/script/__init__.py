"""The commands that a job's script runs. To start quickly, they use only the standard library."""
