"""Where a source's rows are: in local files, in S3, in a Delta or Iceberg table, or in a database."""
