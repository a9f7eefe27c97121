"""With WEIGHTPORT_NO_SKIPS=1, a test that skips fails, unless it lacks what no installation can bring."""

import os
import re

import pytest

EXCUSES = re.compile("cannot (be )?download|WEIGHTPORT_LAYOUTS")


def forbid_skip(report):
    if os.environ.get("WEIGHTPORT_NO_SKIPS") == "1" and report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        if not EXCUSES.search(reason):
            report.outcome, report.longrepr = "failed", f"{reason}\nWEIGHTPORT_NO_SKIPS=1 forbids this skip"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return forbid_skip((yield))
