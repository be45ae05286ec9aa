import pytest

from tests.runs import QUICK, Project

USERS = "user,age,city,unused\n" + "".join(f"u{at},{20 + at},c{at % 5},x\n" for at in range(45))
SOURCE = {
    "path": "logs/{day}/*.csv",
    "timestamp": "ts",
    "joins": [{"path": "users.csv", "key": "user"}, {"path": "cities.csv", "key": {"city": "name"}, "prefix": "city_"}],
    "derive": {
        "age": "age / 100",
        "whole": "cast(price as int)",
        "band": "concat(city, '_', whole % 3)",
        "hour": "hour(ts)",
        "price": "ln(1 + price)",
    },
}
FEATURES = {"numeric": ["age", "price", "city_size"], "categorical": ["item", "band", "hour"]}


@pytest.fixture(scope="session")
def joined(tmp_path_factory, cluster):
    """A project with two chained joins and several steps of `derive`, whose first day has been run."""
    folder = tmp_path_factory.mktemp("joined")
    project = Project(folder, days=2, source=SOURCE, features=FEATURES, model=QUICK, timezone="Asia/Kolkata")
    (folder / "users.csv").write_text(USERS)
    (folder / "cities.csv").write_text("name,size\nc0,10\nc1,200\nc2,3000\n")
    project.result = project.run(1, cluster=cluster)
    assert project.result.status == "promoted"
    return project
