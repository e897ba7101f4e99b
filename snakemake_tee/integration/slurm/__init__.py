"""Slurm runs: the submit host decides with the whole graph, and each node obeys its order."""
