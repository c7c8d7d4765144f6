"""Give a row the state of its partner, whole or in a subspace, and see how much of the answer comes with it."""
