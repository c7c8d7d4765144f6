"""The studies that tune."""
