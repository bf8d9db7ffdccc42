"""The adapter's macros, which are a dbt project."""

import os

PACKAGE_PATH = os.path.dirname(__file__)
