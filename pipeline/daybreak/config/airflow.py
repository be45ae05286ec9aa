"""When and how Airflow runs the stages."""

from daybreak.config.section import Section


class AirflowConfig(Section):
    pass
