"""What is for comparison, not for production: the other published policies, and simulated scenarios."""
