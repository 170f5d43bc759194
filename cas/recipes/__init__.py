"""Datasets as recipes: the results of steps, and what they give for an intake. No step's code runs here."""
