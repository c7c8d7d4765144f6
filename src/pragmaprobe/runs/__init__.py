"""The one harness: it alone resumes, loads models, shows progress, runs several processes and publishes."""
