"""Decides whether a challenger may replace the champion. It sees scores and labels, and no engine."""
