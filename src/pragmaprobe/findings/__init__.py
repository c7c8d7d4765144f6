"""What each study's tables show, in words."""
