"""A run's methods section and its references, from what the run really did."""
