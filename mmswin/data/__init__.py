"""Recognising, reading and checking a user's own data set. Nothing here writes into its folder."""
