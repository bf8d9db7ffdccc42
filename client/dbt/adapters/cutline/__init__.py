"""The dbt adapter. dbt finds it by this package's name, and its macros in `dbt.include.cutline`."""

from dbt.adapters.base import AdapterPlugin

from dbt.adapters.cutline.adapter import CutlineAdapter
from dbt.adapters.cutline.connections import CutlineCredentials
from dbt.include.cutline import PACKAGE_PATH

Plugin = AdapterPlugin(adapter=CutlineAdapter, credentials=CutlineCredentials, include_path=PACKAGE_PATH)
