"""Everyday work beside DuckDB."""
