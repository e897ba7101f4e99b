"""Jobs that run only to be timed: `sweep` and `doctor --bench`."""
