"""One description of any series: its level, noise, best and shifts. It knows nothing of alerts."""
