"""The demo: simulated data, the example project, and a tour of the whole loop."""
