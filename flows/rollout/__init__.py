"""Takes a challenger through parity, shadow and canary on Ray Serve, or back out."""
