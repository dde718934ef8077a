"""Fixtures that every test with a real agent can use."""

import pytest


@pytest.fixture
def init_options():
    """Return more options for `init --hooks`. A test overrides it by parametrization."""
    return []
