"""What an operator's commands do: look at a project, pause it, accept data, roll back, export and move up."""
