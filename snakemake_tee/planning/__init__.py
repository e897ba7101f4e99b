"""Which jobs are confidential, what they read, and what would be refused."""
