"""What `sample(conditions=...)` and `impute` ask of each row."""
