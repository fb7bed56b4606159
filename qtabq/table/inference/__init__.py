"""What each column holds and which rules bind them, inferred from the rows."""
