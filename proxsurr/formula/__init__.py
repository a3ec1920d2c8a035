"""From formula text and frames to checked numeric blocks. Only this layer knows Patsy."""
