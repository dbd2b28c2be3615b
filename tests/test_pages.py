from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup

from experiments import pages


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    pages.render(folder := tmp_path_factory.mktemp("html"))
    return {path: BeautifulSoup(path.read_text(), "html.parser") for path in folder.rglob("*.html")}


def test_every_link_inside_the_course_leads_somewhere(site):
    links = [(path, urlsplit(a["href"])) for path, soup in site.items() for a in soup.select("[href]")]
    assert len(links) > 200
    for path, link in links:
        if not link.scheme:
            target = (path.parent / link.path).resolve() if link.path else path
            assert target.exists(), (path.name, link.path)
            assert not link.fragment or site[target].find(id=unquote(link.fragment)), (
                path.name,
                link.fragment,
            )


def test_a_page_needs_no_script_or_network_and_shows_no_raw_latex(site):
    for path, soup in site.items():
        assert not soup.select("script, [src^=http], link[href^=http]")
        assert not [formula for formula in soup.select("math") if "\\" in formula.text], path.name
    assert sum(len(soup.select("math")) for soup in site.values()) > 100
