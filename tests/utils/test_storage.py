import numpy as np
import pytest

from relrat_gym._utils.storage import atomic_write, open_saved_arrays, save_arrays


@pytest.mark.parametrize("exception", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_interrupted_atomic_write_leaves_only_the_original_file(tmp_path, exception):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(type(exception)), atomic_write(path) as file:
        file.write(b"half of the new")
        raise exception
    assert [entry.read_bytes() for entry in tmp_path.iterdir()] == [b"old"]


def test_truncated_or_corrupted_archive_is_rejected_or_read_correctly(tmp_path):
    path = tmp_path / "file"
    save_arrays(path, "example", 1, {"name": "x"}, {"values": np.arange(5)})
    original = path.read_bytes()
    rejection_count = 0
    for offset in range(len(original)):
        corrupted = bytearray(original)
        corrupted[offset] ^= 0x55
        for content in (original[:offset], corrupted):
            path.write_bytes(content)
            try:
                with open_saved_arrays(path, "example", 1) as (header, arrays):
                    assert header["name"] == "x"
                    assert arrays["values"].tolist() == [0, 1, 2, 3, 4]
            except ValueError as error:
                assert "damaged" in str(error)
                rejection_count += 1
    assert rejection_count > len(original)


@pytest.mark.parametrize(
    ("file_type", "max_version", "message"), [("fit", 2, "holds a saved agent"), ("agent", 1, "upgrade")]
)
def test_other_file_type_or_newer_version_is_rejected(tmp_path, file_type, max_version, message):
    save_arrays(tmp_path / "file", "agent", 2, {}, {})
    with (
        pytest.raises(ValueError, match=message),
        open_saved_arrays(tmp_path / "file", file_type, max_version),
    ):
        pass
