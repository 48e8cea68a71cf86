"""The configuration file, and which policy a job gets."""
