"""${VAR} in a config's values, which reads the environment."""

import os
import re
from collections.abc import Callable
from typing import Any

from daybreak.errors import PermanentError


def _refuse(name: str) -> str:
    raise PermanentError(f"The config uses ${{{name}}}, which is not set. Export {name}.")


def expand_variables(value: Any, when_unset: Callable[[str], str] = _refuse) -> Any:
    """Replace each ${NAME} within a document. $${NAME} stands for the text ${NAME}."""

    def expanded(match: re.Match[str]) -> str:
        if match[0].startswith("$$"):
            return match[0][1:]
        return os.environ[match[1]] if match[1] in os.environ else when_unset(match[1])

    if isinstance(value, dict):
        return {key: expand_variables(item, when_unset) for key, item in value.items()}
    if isinstance(value, list):
        return [expand_variables(item, when_unset) for item in value]
    return re.sub(r"\$?\$\{(\w+)\}", expanded, value) if isinstance(value, str) else value
