"""Simulated GPUs and jobs, in virtual time."""
