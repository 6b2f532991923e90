from experiments.pages import PAGES, filled, headlines

headlines.draw_picture()
for page in PAGES:
    if (new := filled(old := page.read_text("utf-8"))) != old:
        page.write_text(new, "utf-8")
        print(f"rewrote {page}")
