"""The one training loop. It needs torch and NumPy alone, so it runs on a bare GPU host."""
