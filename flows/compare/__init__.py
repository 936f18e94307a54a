"""`adloom compare`: variants of a model over seeds, with a t-test and a report."""
