import pytest

pytest.register_assert_rewrite("tests_real.robots.checks", "tests_real.robots.runs")
