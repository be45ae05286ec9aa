"""Fetch the configs on S3 in a DAG bundle, which Airflow refreshes before a parse, wherever that happens."""

from collections.abc import Sequence
from typing import Any

from airflow.dag_processing.bundles.local import LocalDagBundle

from daybreak_airflow.copies import Copy, is_remote, listed_configs


class ConfigBundle(LocalDagBundle):
    """The DAGs folder, and copies of the configs on S3, so that parsing makes no network call.

    :param configs: addresses that DAG files of your own use, beside those in DAYBREAK_CONFIGS.
    """

    def __init__(self, *, configs: Sequence[str] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._copies = [Copy(path) for path in (*listed_configs(), *configs) if is_remote(path)]

    def initialize(self) -> None:
        for copy in self._copies:
            if not copy.is_fresh:  # a worker comes here for every task
                copy.renew()
        super().initialize()

    def refresh(self) -> None:
        for copy in self._copies:
            copy.renew()
