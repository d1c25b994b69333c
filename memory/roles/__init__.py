"""What roles remember: harvest, promotion, checkout, quarantine and decay."""
