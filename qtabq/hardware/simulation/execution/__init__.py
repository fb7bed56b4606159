"""What a chip does with a compiled circuit: twirl it, schedule it, decouple it, and read it."""
