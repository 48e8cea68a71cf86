"""How kernels and phases respond to a limit. No I/O."""
