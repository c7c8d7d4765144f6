"""The studies of answers, by multiple choice, by a judge and by people."""
