"""Relations between columns that every sample obeys: declared, detected, applied and solved."""
