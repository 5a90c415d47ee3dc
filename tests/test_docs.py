"""The manual's code runs, and generated files are current."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from processes import output_of

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# Each page has a process of its own, as one of them declares an op.
RUN_PAGE = r"""
import doctest, re, sys
text, names = open(sys.argv[1], encoding="utf-8").read(), {"__name__": "__main__"}
runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
for language, code in re.findall(r"^```(python|pycon)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
    if language == "python":
        exec(code, names)
    else:
        example = doctest.DocTestParser().get_doctest(code, names, sys.argv[1], sys.argv[1], 0)
        runner.run(example, clear_globs=False)
        names = example.globs
sys.exit(runner.failures)
"""


@pytest.mark.parametrize("page", [p for p in PAGES if "```py" in p.read_text("utf-8")], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    done = subprocess.run([sys.executable, "-c", RUN_PAGE, page], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []


STALE_FILES = """
import runpy, sys
table = runpy.run_path(sys.argv[1] + "/generate_op_table.py")
files = runpy.run_path(sys.argv[1] + "/generate_stubs.py")["stubs"]() | {table["PAGE"]: table["page"]()}
print([path.name for path, text in files.items() if path.read_text("utf-8") != text])
"""


def test_generated_files_are_current():
    # It runs apart, because other tests turn interception on, which changes the signatures of the operators.
    assert output_of("-c", STALE_FILES, str(ROOT / "tools")).strip() == "[]", "run `make generate`"
