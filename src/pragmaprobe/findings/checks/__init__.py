"""The few checks that decide what a result means, each passed or not, from a study's tables alone."""
