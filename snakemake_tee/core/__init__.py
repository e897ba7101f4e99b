"""What every part shares: errors, the project, the policy, jobs as data, and records."""
