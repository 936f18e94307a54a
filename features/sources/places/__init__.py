"""Where a source's rows are: in local files, in S3, in a Delta or Iceberg table, or in a database.

Each place gives its rows as local files, so that one set of readers serves them all.
"""
