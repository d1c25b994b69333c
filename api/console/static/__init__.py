"""The styles, scripts and icon that pages load."""
