import pytest

from tests.models import worked_log


@pytest.fixture(scope="session")
def module():
    return worked_log.build_module()


@pytest.fixture(scope="session")
def worked_model(module):
    return worked_log.bound(module)
