"""What `habitus rules`, `decisions`, `explain` and `backtest` are made of."""
