"""Each hot path beside the best other way to do the same job."""
