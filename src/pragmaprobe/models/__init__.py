"""Load models, turn text into their inputs, and read what they give."""
