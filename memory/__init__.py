"""The core: state and one input in, changes and outputs out. No I/O, clock or randomness."""
