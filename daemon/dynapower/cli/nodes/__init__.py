"""Runs a command on many nodes at once, over HTTPS."""
