"""The measures and the audit of a database of related tables."""
