"""Messages to people, through Airflow's notifiers."""

import logging
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from airflow.sdk import BaseNotifier, Context

from daybreak.config.airflow import NotifierConfig
from daybreak.errors import PermanentError
from daybreak_airflow.failures import cause_of
from daybreak_airflow.links import report_url


class Notices:
    """Sends a config's notifications.

    Notifiers' templates get `event`, `subject`, `message` and `link`, beside Airflow's own variables.
    """

    def __init__(self, notifiers: Sequence[NotifierConfig]) -> None:
        self._notifiers = notifiers
        for each in notifiers:  # a mistake shows now, and not on the night when it matters
            _build(each)

    def send(self, context: Context, event: str, subject: str, message: str) -> None:
        """Give a message to each notifier. One that fails stops neither the others nor the task."""
        task, log = context["ti"], logging.getLogger("airflow.task")
        log.warning("%s. %s", subject, message)
        link = report_url(task.dag_id, task.run_id)
        notice = {"event": event, "subject": f"{task.dag_id}: {subject}", "message": message, "link": link}
        for each in self._notifiers:
            try:
                _deliver(_build(each), context, notice)  # anew, as rendering replaces a notifier's templates
            except Exception:
                log.exception("%s could not send the notice.", each.notifier)

    def failed(self, context: Context) -> None:
        self.send(context, "failed", f"{context['ti'].task_id} failed", cause_of(context))


def _deliver(notifier: Any, context: Context, notice: dict[str, str]) -> None:
    """Render and send a notice. Calling the notifier would let its own fields, such as `subject`, hide ours."""
    variables = {**context, **{field: getattr(notifier, field) for field in notifier.template_fields}, **notice}
    notifier.render_template_fields(variables)
    notifier.notify(variables)


def _build(config: NotifierConfig) -> Any:
    module, _, name = config.notifier.rpartition(".")
    try:
        kind = getattr(import_module(module), name)
        if not (isinstance(kind, type) and issubclass(kind, BaseNotifier)):
            raise TypeError("it is not an Airflow notifier")
        return kind(**config.model_copy(deep=True).arguments)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise PermanentError(
            f"airflow.notify cannot use {config.notifier}: {error}. Correct it, or install its provider."
        ) from None
