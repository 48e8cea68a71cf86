"""DynaPower: GPU power limits that follow a job's kernels."""

# The hook client imports this file on Slurm's critical path: keep it free of imports.
__version__ = "0.1.0"
