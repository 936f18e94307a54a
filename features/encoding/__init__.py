"""From typed columns to the numbers and ids that a network takes."""
