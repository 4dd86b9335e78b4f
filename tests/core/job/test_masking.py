"""What is shown or recorded of a value that holds a secret."""

import pytest

from elasticpy.core.job.masking import excerpt


@pytest.mark.parametrize("quote", "\"'")
@pytest.mark.parametrize(("lines", "shown"), [(5, "private_key=***"), (500, "private_key=***...")])
def test_no_part_of_a_quoted_secret_is_shown_however_long_it_is(quote, lines, shown):
    key = "-----BEGIN PRIVATE KEY-----" + r"\nhunter2" * lines
    assert excerpt("jobParameter", f"private_key={quote}{key}{quote}") == shown
