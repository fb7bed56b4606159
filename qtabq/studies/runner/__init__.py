"""Run a study's missing cells in parallel, and store each under a hash of all that shapes it."""
