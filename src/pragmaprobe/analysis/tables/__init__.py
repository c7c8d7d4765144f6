"""From the states of a design's sentences to tidy tables."""
