"""The driver's side of a run: its records, its folder, and what the caller sees of it."""
