"""The loop and the life of a job."""
