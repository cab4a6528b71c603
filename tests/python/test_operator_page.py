"""docs/operators.md says what `opcast ops` measures."""

from tools.generate_operator_page import PAGE, page


def test_the_page_is_current():
    assert PAGE.read_text() == page(), "run python tools/generate_operator_page.py"
