"""What outlives the daemon: the model store and the restore journal."""
