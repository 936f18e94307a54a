"""Acts on what `serving.monitoring` measures: judges drift, live quality and age, and raises and sends the alerts."""
