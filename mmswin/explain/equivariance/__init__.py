"""Measuring and drawing how a config's model responds to turns and flips."""
