"""How habitus's topics should be, how they are, and getting from the one to the other."""
