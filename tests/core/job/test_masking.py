"""What is shown or recorded of a value that holds a secret."""

import pytest

from elasticpy.core.job.masking import excerpt, mask_text


@pytest.mark.parametrize("quote", "\"'")
@pytest.mark.parametrize(("lines", "shown"), [(5, "private_key=***"), (500, "private_key=***...")])
def test_no_part_of_a_quoted_secret_is_shown_however_long_it_is(quote, lines, shown):
    key = "-----BEGIN PRIVATE KEY-----" + r"\nhunter2" * lines
    assert excerpt("jobParameter", f"private_key={quote}{key}{quote}") == shown


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (r'{"password": "ab\"cd ef", "day": 1}', '{"password": ***, "day": 1}'),
        (r"{'password': 'ab\'cd ef', 'day': 1}", "{'password': ***, 'day': 1}"),
        ("password: 'ab''cd ef'\nday: 1", "password: ***\nday: 1"),
        ('private_key="ab\ncd ef" day=1', "private_key=*** day=1"),
        (r'"{\"token\": \"ab\\\"cd ef\", \"day\": 1}"', r'"{\"token\": ***, \"day\": 1}"'),
        (r"password='ab\' token='cd' day=1", "password=*** day=1"),
        ('pay --password "ab cd" --day 1', "pay --password *** --day 1"),
        ("""--password 'it'"'"'s a b' --day 1""", "--password *** --day 1"),
        ('--password "ab"-cd,ef --day 1', "--password *** --day 1"),
        (r'ssh_key="C:\keys\" password="!ab" day=1', "ssh_key=*** day=1"),
        ("--password 'my_key=x' --token '$ab' --day 1", "--password *** --token *** --day 1"),
        ("""parameter: "password='ab'"\nday: "1\"""", 'parameter: "password=***\nday: "1"'),
        (r"--password 'ab\' --token ' cd' --day 1", "--password *** --token *** --day 1"),
        (r'"{\"pwd\": \"a\\\\\", \"token\": \" b\"}"', r'"{\"pwd\": ***, \"token\": ***}"'),
        ('{"token": "ab"}', '{"token": ***}'),
        ("password='' day=1", "password=*** day=1"),
    ],
)
def test_a_quoted_secret_is_masked_to_its_real_end_and_no_further(text, shown):
    assert mask_text(text) == shown
