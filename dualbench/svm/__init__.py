"""Estimators, tuning and saved models."""
