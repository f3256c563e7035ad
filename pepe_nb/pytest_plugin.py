"""Runs eval cases as pytest tests, when asked to."""
