"""habitus beside its peers, on one broker and the same events. See docs/speed.md."""
