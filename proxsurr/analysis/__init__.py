"""Checks, subgroups, sensitivity and validation: records in, records out."""
