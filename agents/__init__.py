"""The worker: Faust agents that carry batches through the core."""
