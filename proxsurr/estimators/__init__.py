"""Estimators: functions from designs to frozen records."""
