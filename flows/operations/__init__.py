"""Keeping a project running: `up`, its schedules and alerts, retention, and what an operator looks at."""
