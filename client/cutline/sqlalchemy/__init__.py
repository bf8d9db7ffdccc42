"""The SQLAlchemy dialect, for URLs such as `cutline://:TOKEN@HOST:PORT`."""
