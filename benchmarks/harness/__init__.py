"""Timing, checking and reporting, whatever the job."""
