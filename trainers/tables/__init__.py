"""The id tables (embedding tables), and the sparse optimizer that trains them. Start at `id_tables.py`."""
