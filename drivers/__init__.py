"""The engine joined to real logs and stores."""
