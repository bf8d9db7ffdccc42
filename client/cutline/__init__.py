"""Cutline: a distributed SQL engine."""
