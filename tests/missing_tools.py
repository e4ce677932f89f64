"""Two options that decide which tests may be skipped. A test that lacks a tool says "needs ..."."""

import sys

import pytest

LACKS_TOOL = ("needs ", "could not import ")  # The second is pytest.importorskip's.


def pytest_addoption(parser):
    parser.addoption(
        "--without-torch", action="store_true", help="skip all that needs torch, even if it is there"
    )
    parser.addoption(
        "--require-tools", action="store_true", help="fail a test that lacks a tool or a package"
    )


def pytest_configure(config):
    if config.getoption("--without-torch"):
        sys.modules["torch"] = None


def fail_if_tool_is_missing(report, config):
    if report.skipped and isinstance(report.longrepr, tuple) and config.getoption("--require-tools"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        is_waived = config.getoption("--without-torch") and reason.startswith("could not import 'torch")
        if reason.startswith(LACKS_TOOL) and not is_waived:
            report.outcome, report.longrepr = "failed", f"--require-tools: {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return fail_if_tool_is_missing((yield), item.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return fail_if_tool_is_missing((yield), collector.config)
