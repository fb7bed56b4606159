"""What figures and reports share."""
