"""What is particular to Gramine: its installation, safe manifests, signing and its error messages."""
