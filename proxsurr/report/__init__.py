"""Tables and summaries, from records alone."""
