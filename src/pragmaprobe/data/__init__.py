"""Questions, stimuli, images and states."""
