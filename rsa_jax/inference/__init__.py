"""Beliefs about partners' lexicons: start one, add an observation, take an expectation."""
