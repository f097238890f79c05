import pytest


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes `content` (text or bytes) to a temporary file and returns its path."""

    def write_content(content, file_name="votes.csv"):
        path = tmp_path / file_name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content
