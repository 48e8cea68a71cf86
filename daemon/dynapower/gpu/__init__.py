"""One small GPU interface, with NVML behind it in a child process."""
