"""The input and output around recall and the nightly jobs."""
