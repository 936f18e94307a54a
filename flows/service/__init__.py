"""What `adloom up` keeps running."""
