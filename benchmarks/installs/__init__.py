"""Both distributions, built and installed outside the checkout as users do it."""
