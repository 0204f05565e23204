import pytest

from dtex.redaction import redact_url

PASSWORDS = ["hunter2", "p@ss", "a/b+c=", "a#b", "12#b", "a?b", "a b", "it's", "a:b", "p@ss/word", "%40x", "1234", "/a"]


@pytest.mark.parametrize("password", PASSWORDS)
@pytest.mark.parametrize("host", ["example.org", "127.0.0.1:8000", "[::1]:80", "nas:21"])
@pytest.mark.parametrize("template", ["{}", "zip://a@2x.png::{}", "Cannot read '{}': ask me@example.org."])
def test_userinfo_is_removed(password, host, template):
    url = f"https://ann:{password}@{host}/oak/1@2x.png"
    assert redact_url(template.format(url)) == template.format(f"https://{host}/oak/1@2x.png")


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://ghp_abc@host/a.png", "https://host/a.png"),
        ("ftp://ann@example.org:pw@nas/a@2x.png", "ftp://nas/a@2x.png"),
        ("s3://AKIA:ab/cd@bucket/a.png", "s3://bucket/a.png"),
        ("https://h/a.png?X-Amz-Credential=A%2Fb&X-Amz-Date=1&X-Amz-Signature=f0", "https://h/a.png"),
        ("https://h/a.png?AWSAccessKeyId=A&Expires=1&Signature=a/b%3D&versionId=3", "https://h/a.png?versionId=3"),
        ("https://h/a.png?GoogleAccessId=a@b.c&X-Goog-Signature=f0", "https://h/a.png"),
        ("https://h/a.png?sv=2024&se=2030-01-01T00:00:00Z&sp=r&sig=a%2Bb", "https://h/a.png"),
        ("https://h/a.png?Policy=e30_&Signature=a~b&Key-Pair-Id=K2", "https://h/a.png"),
        ("https://h/my image?token=a'b&id=7&api_key=c", "https://h/my image?id=7"),
        ("https://h/get?id=7;key=c#access_token=d", "https://h/get?id=7"),
        ("zip://a.png::simplecache::https://u:p@h/a.zip?sig=c", "zip://a.png::simplecache::https://h/a.zip"),
        ("https://h/?url=https%3A%2F%2Fu%3Ap%40g%2Fa", "https://h/?url=https%3A%2F%2Fg%2Fa"),
        ("https://h/?url=https://g/a&token=b", "https://h/?url=https://g/a"),
    ],
)
@pytest.mark.parametrize("template", ["{}", "403, url='{}', and {}: denied"])
def test_secrets_are_removed(url, expected, template):
    assert redact_url(template.format(url, url)) == template.format(expected, expected)


@pytest.mark.parametrize(
    "text",
    [
        "photos/a@2x.png?key=1",
        "https://host:8080/a@2x.png?id=7&author=ann&image_key=3&sp=1",
        "http://[::1]:80/a@2x.png",
        "abfs://container@account.dfs.core.windows.net/a.png",
        "sftp://ann@host/a.png",
        "zip://a@b.png::/data/c@d.zip",
        "No scheduler at tcp://host:8786; ask me@example.org.",
    ],
)
def test_text_without_secrets_is_unchanged(text):
    assert redact_url(text) == text
