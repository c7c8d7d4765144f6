"""The studies that edit a model's states or weights."""
