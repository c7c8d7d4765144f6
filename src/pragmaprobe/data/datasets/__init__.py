"""The published and the bundled sets."""
