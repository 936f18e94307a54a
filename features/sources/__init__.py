"""Reading files into typed batches of rows."""
