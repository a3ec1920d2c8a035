"""Summaries, tables and plots, from results alone."""
