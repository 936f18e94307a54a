"""The dashboard, and the other routes that must never slow scoring."""
