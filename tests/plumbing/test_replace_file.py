import pytest

from ripstop.plumbing.files import replace_file


def test_the_new_file_has_the_mode_that_was_asked_for(tmp_path):
    path = tmp_path / "file"
    replace_file(path, b"old", 0o755)
    assert path.stat().st_mode & 0o777 == 0o755
    replace_file(path, b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)


def test_a_failure_leaves_no_draft(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(IsADirectoryError):
        replace_file(tmp_path / "folder", b"new")
    assert [each.name for each in tmp_path.iterdir()] == ["folder"]
