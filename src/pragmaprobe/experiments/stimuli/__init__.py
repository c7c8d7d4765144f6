"""The studies that read hidden states: crossover, probe and compare."""
