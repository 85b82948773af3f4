"""Overriding, walking and writing configs; their schedules; adapting one to data."""
