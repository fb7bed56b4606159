"""IBM's hardware: the service, the budget, the journal and execution modes."""
