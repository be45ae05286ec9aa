"""What a model predicts: its tasks, and the arithmetic that makes one score of them."""

import ast
import keyword
import operator
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal

from pydantic import Field, model_validator

from daybreak.config.section import Section, Text, suggestion

SCORE = "score"
"""The first output of every model, and the name of the one task that `label` stands for."""

_ARITHMETIC = "Use tasks, numbers, + - * / ** and brackets."
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
}


class TaskConfig(Section):
    label: Text = Field(description="A column, or Spark SQL. Where it is null, the row teaches only the other tasks.")
    kind: Literal["binary", "number"] = Field(
        default="binary", description="binary is 0 and 1, or true and false. number is an amount, from 0 up."
    )
    given: Text | None = Field(default=None, description="A binary task, without which this one's label is 0.")
    loss_weight: float = Field(default=1, gt=0, description="Its say in the weights that all tasks share.")

    @model_validator(mode="before")
    @classmethod
    def _refuse_a_bare_label(cls, data: Any) -> Any:
        if isinstance(data, str):
            raise ValueError(f"a task has keys of its own. Write {{label: {data}}}.")
        return data

    def __str__(self) -> str:
        return f"{self.label!r}{' as a number' * (self.kind == 'number')}{f' given {self.given}' * bool(self.given)}"


def check_tasks(tasks: Mapping[str, TaskConfig]) -> None:
    """Refuse a name that cannot be an output's, and a `given` that leads nowhere."""
    for name, task in tasks.items():
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or keyword.iskeyword(name) or name.lower() == SCORE:
            raise ValueError(
                f"{name!r} cannot name a task's output. Use a letter, then letters, digits and _; "
                "but not score, nor a word that Python reserves."
            )
        if twin := next((other for other in tasks if other != name and other.lower() == name.lower()), None):
            raise ValueError(f"{name} and {twin} differ only in case. Rename one.")
        if task.given and task.given not in tasks:
            hint = suggestion(task.given, tasks) or f" The tasks are {', '.join(tasks)}."
            raise ValueError(f"{name} has given: {task.given}, which is not a task.{hint}")
        if task.given and tasks[task.given].kind != "binary":
            raise ValueError(f"{name} has given: {task.given}, which is a number. Name a binary task.")
    for name in tasks:
        chain = [name]
        while given := tasks[chain[-1]].given:
            if given in chain:
                raise ValueError(f"{' given '.join([*chain, given])} is a circle. Remove one `given`.")
            chain.append(given)


def check_score(expression: str, names: Collection[str]) -> None:
    """Refuse anything but arithmetic over these tasks."""
    try:
        used = {node.id for node in _names(_parsed(expression))}
        if unknown := sorted(used - set(names)):
            hint = suggestion(unknown[0], names) or f" The tasks are {', '.join(names)}."
            raise ValueError(f"score: {unknown[0]!r} is not a task.{hint} {_ARITHMETIC}")
        evaluate_score(expression, {name: 1 / (at + 2.1) for at, name in enumerate(names)})
    except (SyntaxError, ArithmeticError) as error:
        why = error.msg if isinstance(error, SyntaxError) else error.args[-1]
        raise ValueError(f"score: {expression!r} cannot be computed: {why}. {_ARITHMETIC}") from None
    if not used:
        raise ValueError(f"score: {expression!r} is the same for all rows. Use a task in it: {', '.join(names)}.")


def evaluate_score(expression: str, predictions: Mapping[str, Any]) -> Any:
    """Compute the arithmetic on numbers, arrays or tensors."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return predictions[name]
            case ast.Constant(int(number) | float(number)):
                return float(number)
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](value(left), value(right))
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](value(operand))
        raise SyntaxError(f"{ast.unparse(node)} is not arithmetic")

    return value(_parsed(expression))


def renamed_score(expression: str, names: Mapping[str, str] = {}) -> str:
    """Spell the arithmetic in one way, with these tasks under other names."""
    tree = _parsed(expression)
    for node in _names(tree):
        node.id = names.get(node.id, node.id)
    return ast.unparse(tree)


def _names(tree: ast.expr) -> list[ast.Name]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.Name)]


def _parsed(expression: str) -> ast.expr:
    return ast.parse(" ".join(expression.split()), mode="eval").body
