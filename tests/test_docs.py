"""Run what the manual shows, in a folder that has the files that it names."""

import re
import shlex
import shutil

import pytest
from conftest import MODEL, PILES, ROOT, SAMPLE

from benchmarks.belt import write_belt
from occlusion_anomaly.cli import build_parser, main
from occlusion_anomaly.io.labels.load import load_labels

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "datasets/README.md"]
SLOW = ("fit", "refine", "export", "serve")  # only parsed here; they have tests of their own


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_commands_and_snippets_run_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for source, name in ((MODEL, "models/fork"), (SAMPLE / "piles", "piles"), (SAMPLE / "good", "good_piles")):
        shutil.copytree(source, name)
    shutil.copy(PILES[0], "pile.jpg")
    (tmp_path / "occlusion_anomaly").symlink_to(SAMPLE.parent)
    for line in "".join(blocks(page, "bash")).replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program.endswith("occlusion-anomaly"):
            assert build_parser().parse_args(arguments)
            assert arguments[0] in SLOW or main(arguments) == 0
        elif program == "python" and arguments[0] != "-m":
            assert (ROOT / arguments[0]).is_file()
    for snippet in blocks(page, "python") if page.name != "plugin.md" else ():  # that one has its own test
        if "belt.mp4" in snippet:
            write_belt(load_labels(SAMPLE / "piles/labels.json").records[:1], tmp_path / "belt.mp4")
        exec(snippet, {})
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in path.read_text().lower(), anchor
