"""The parts of PEP 249 that `Connection.cursor()` and `cutline.dbapi` share."""
