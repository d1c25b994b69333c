"""Work that is seen after the fact. It teaches, but commands nothing and holds nothing."""
