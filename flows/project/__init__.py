"""The project file: its sections, how it is read, and the times that it defines."""
