"""The manual's commands run, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT
from tests.tiny_python import TRAIN

PAGES = ["README.md", "policies/README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
PREAMBLE = f"""set -ex
python() {{ "{sys.executable}" "{ROOT}/tests/tiny_python.py" "$@"; }}
make() {{ command make --dry-run -C "{ROOT}" "$@"; }}
pip() {{ :; }}
source() {{ :; }}
"""


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """In one folder for all pages, as a reader has. So a page may use the files of an earlier one."""
    folder = tmp_path_factory.mktemp("reader")
    for name in ("policies", "examples", "docs"):
        (folder / name).symlink_to(ROOT / name)
    for script in ROOT.glob("*.py"):
        shutil.copy(script, folder)

    def run(commands):
        env = os.environ | {"XLA_FLAGS": "--xla_backend_optimization_level=0"}
        done = subprocess.run(
            ["bash", "-c", PREAMBLE + commands], cwd=folder, env=env, input=b"quit\n", capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode()[-2000:]

    run(f'"{sys.executable}" xp_sweep.py grid ppo_cards.py --seeds 9 --num-games 4 {" ".join(TRAIN)}')
    return run


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if "```sh" in text_of(page)])
def test_a_pages_commands_run(shell, page):
    shell("".join(re.findall(r"(?s)```sh\n(.*?)```", text_of(page))))


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_a_pages_links_lead_to_a_file_and_a_heading(page):
    for link in re.findall(r'(?:\]\(|src=")(?!http)([^)"]+)', re.sub(r"(?s)```.*?```", "", text_of(page))):
        name, _, anchor = link.partition("#")
        path = (ROOT / page).parent / name if name else ROOT / page
        assert path.exists(), link
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], link
