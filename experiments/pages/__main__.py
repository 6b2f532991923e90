from pathlib import Path

from experiments.pages import filled

for page in (Path(__file__).parents[2] / "docs").glob("*.md"):
    if (new := filled(old := page.read_text("utf-8"))) != old:
        page.write_text(new, "utf-8")
        print(f"rewrote {page}")
