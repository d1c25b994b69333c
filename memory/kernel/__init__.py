"""What every feature of the core stands on: tables, turns, letters and the wiring."""
