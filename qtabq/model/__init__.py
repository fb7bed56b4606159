"""`Model`, and what is done with one: sampling, conditions, decoding and running on a device."""
