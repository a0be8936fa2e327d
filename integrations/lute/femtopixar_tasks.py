"""LUTE's managed tasks. Each enters the venv that `install` was given, as plain psconda lacks the package."""

from pathlib import Path

from lute.execution.executor import Executor

XTCAVAnalyzer, XTCAVReporter = Executor("AnalyzeXTCAV"), Executor("ReportXTCAV")
for task in (XTCAVAnalyzer, XTCAVReporter):
    task.shell_source(str(Path(__file__).with_name("femtopixar_enter")))
