"""Findings become alerts and incidents: one table gives the severity, and then come causes and words."""
