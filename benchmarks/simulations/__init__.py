"""Simulated data with a known truth, for each interval and verdict."""
