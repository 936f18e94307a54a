"""Whether data may be used: its structure, its drift from what was accepted before, and users' own expectations."""
