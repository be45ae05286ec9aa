import json
import os
from types import SimpleNamespace
from unittest import mock

import pytest

from daybreak.config.operations import SparkConfig
from daybreak.errors import PermanentError
from daybreak.spark import Cluster
from daybreak.storage.aws_variables import ROLE, shared_variables
from daybreak_airflow.credentials import child_environment


@pytest.fixture(autouse=True)
def no_retry_settings(monkeypatch):
    monkeypatch.delenv("AWS_MAX_ATTEMPTS")


def stage_environment(login=None, password=None, **extras):
    connection = SimpleNamespace(conn_id="store", login=login, password=password)
    return mock.patch.dict(os.environ, child_environment(connection, extras), clear=True)


def test_executors_get_nothing_of_the_workers_own_and_no_profile():
    assert shared_variables() == {}
    with stage_environment(profile_name="ads", region_name="eu-west-1"):
        assert os.environ["AWS_PROFILE"] == "ads"
        assert shared_variables() == {"AWS_DEFAULT_REGION": "eu-west-1"}


def test_a_role_alone_is_assumed_with_each_hosts_own_identity():
    sts = {"sts": {"endpoint_url": "http://127.0.0.1:1"}}

    with stage_environment(role_arn="arn", assume_role_kwargs={"ExternalId": "x"}, service_config=sts):
        assert os.environ["AWS_ACCESS_KEY_ID"] == "daybreak"
        assert shared_variables().keys() == {ROLE, "AWS_ENDPOINT_URL_STS"}
        assert json.loads(os.environ[ROLE]) == {"RoleArn": "arn", "ExternalId": "x"}


def test_another_way_to_assume_a_role_is_refused_and_not_ignored():
    with pytest.raises(PermanentError, match="assume_role_method 'assume_role_with_saml'"):
        stage_environment(role_arn="arn", assume_role_method="assume_role_with_saml")


@pytest.mark.slow
def test_sparks_tasks_get_a_connections_keys_and_its_properties_do_not(cluster):
    context = cluster.session.sparkContext

    with stage_environment("key", "s3cr3t"), mock.patch.dict(context.environment):
        seen = Cluster(SparkConfig()).map(lambda name: os.environ[name], ["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"])

    assert seen == ["s3cr3t", ""]
    assert "s3cr3t" not in context.getConf().toDebugString()
