"""Images, for an image-text model."""
