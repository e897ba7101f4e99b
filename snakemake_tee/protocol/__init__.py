"""What the owner, a node and an auditor say to each other. Each message is defined once, here."""
