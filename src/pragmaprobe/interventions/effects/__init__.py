"""Measure what each kind of edit does to held-out pairs, beside its controls."""
