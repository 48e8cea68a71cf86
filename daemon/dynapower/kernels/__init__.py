"""What a job's kernels did: their identity, the probe's wire format and its socket."""
