"""Observation in, decision and its reason out. No I/O, no clock, no threads."""
