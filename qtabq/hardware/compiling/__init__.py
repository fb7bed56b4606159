"""From a template to a circuit for one chip: profiles, placement and gate counts."""
