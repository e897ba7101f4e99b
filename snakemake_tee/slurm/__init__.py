"""Only keeps the module name that the scripts of queued Slurm jobs hold."""
