import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gaitlu.sources import parse_source, redact
from gaitlu.sources.expansion import kept_videos, redact_entries


@pytest.mark.parametrize(
    ("link", "name"),
    [
        ("https://ann:pw@Lab.example/a.mp4#pw", "https://lab.example/a.mp4"),
        ("https://lab.example/a.mp4?id=7&X-Amz-Signature=pw", "https://lab.example/a.mp4?id=7&X-Amz-Signature=***"),
        ("https://lab.example/a.mp4?cHc=", "https://lab.example/a.mp4?***"),
        ("https://lab.example/a;jsessionid=pw/b.mp4", "https://lab.example/a;***/b.mp4"),
        ("https://lab.example:8080/@ann/a.mp4", "https://lab.example:8080/@ann/a.mp4"),
        ("s3://KEY:p/w@bucket/a.mp4", "s3://bucket/a.mp4"),
        ("sftp://ann:p@w@lab.example/a.mp4", "sftp://lab.example/a.mp4"),
    ],
)
def test_name_holds_no_credential(link, name):
    assert parse_source(link).name == name
    assert redact(f"Cannot open '{link}' today") == f"Cannot open '{name}' today"


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text("ab1/?#:%=&", max_size=6) | st.text("ab1@:%=&", max_size=6), st.text("ab1/?@:%=", max_size=6))
def test_no_password_or_token_is_shown_whatever_it_contains(password, token):
    link = f"https://ann:pw{password}SECRET@lab.example/a.mp4?sig={token}SECRET"
    source = parse_source(link)
    assert "SECRET" not in f"{source} {source!r} {source.host} {redact(f'failed: {link}', link)}"


@pytest.mark.parametrize("start", ["https:/", "", "see https://", "cache::https://", "https://a.example/https://"])
def test_mistyped_link_shows_no_credential(start):
    assert "SECRET" not in parse_source(f"{start}ann:SECRET@lab.example/a.mp4?token=SECRET").name


def test_secret_is_hidden_outside_its_link():
    link = "https://lab.example/a.mp4?token=open%20sesame&n=1"
    assert redact("bad token open sesame in 1 request", link) == "bad token *** in 1 request"


@pytest.mark.parametrize(
    "spellings",
    [
        ["https://lab.example/a b.mp4", "HTTPS://ann:pw@LAB.example/a%20b.mp4#t=3"],
        ["https://lab.example/a.mp4?X-Amz-Signature=1&X-Amz-Date=2", "https://lab.example/a.mp4"],
        ["https://lab.example/a?sv=1&se=2&sp=r&sig=3", "https://lab.example/a?Expires=4&Signature=5&Key-Pair-Id=6"],
        [
            "https://www.youtube.com/watch?v=abcdefghijk",
            "youtu.be/abcdefghijk?si=x&t=3",
            "www.youtube.com/watch?v=abcdefghijk&list=PLabcdefghijklmnop",
        ],
    ],
)
def test_spellings_of_one_video_share_a_key(spellings):
    assert len({parse_source(link).key for link in spellings}) == 1


@pytest.mark.parametrize("pattern", ["/a.mp4?id={}", "/download?token={}", "/{}/a.mp4", "/#/video/{}"])
def test_different_videos_do_not(pattern):
    assert len({parse_source(f"https://lab.example{pattern.format(n)}").key for n in "aA1"}) == 3


@pytest.mark.parametrize("name", ["sku", "token", "sig", "auth", "expires", "se", "signature", "x-amz-id", "policy"])
def test_a_parameter_outside_a_known_signing_scheme_tells_videos_apart(name):
    first, second = (parse_source(f"https://lab.example/get.mp4?{name}={n}") for n in (3, 4))
    assert first.key != second.key
    assert first.former_key == second.former_key == parse_source("https://lab.example/get.mp4").key


def test_a_signed_link_keeps_its_other_parameters():
    assert len({parse_source(f"https://lab.example/a.mp4?sku={n}&sv=1&sig=2").key for n in (3, 4)}) == 2


@pytest.mark.parametrize("name", ["t", "p", "v", "id", "q", "file", "dl", "page"])
def test_no_parameter_is_trusted_by_its_name_alone(name):
    assert parse_source(f"https://lab.example/a.mp4?{name}=SECRET").name == f"https://lab.example/a.mp4?{name}=***"


def test_a_youtube_link_still_names_its_video():
    link = "https://www.youtube.com/watch?v=abcdefghijk&t=90s"
    assert parse_source(f"{link}&si=SECRET").name == f"{link}&si=***"


def test_an_old_kept_playlist_loses_its_secrets():
    link = "https://lab.example/a.mp4?t=SECRET"
    cleaned = redact_entries(json.dumps([{"key": "k", "kind": "http", "name": link, "link": link}]))
    assert "SECRET" not in cleaned
    assert [video.key for video in kept_videos(parse_source("https://lab.example/feed"), cleaned)] == ["k"]
