import errno
import pickle
import traceback

import pytest

from dtex.errors import InputError
from dtex.io.directory import Directory, InvalidFileError, translate_errors

SECRET = "hunter2"
URL = f"https://ann:{SECRET}@example.org/model"


def format_traceback(error):
    return "".join(traceback.format_exception(error))


@pytest.mark.parametrize("error_code", [errno.ENOSPC, errno.EIO, None])
@pytest.mark.parametrize(
    ("location", "message"),
    [(URL, f"no response from {URL}"), (URL, f"invalid port {SECRET}"), ("/data/model", f"redirected to {URL}")],
)
def test_translated_error_keeps_errno_and_hides_credentials(error_code, location, message):
    with pytest.raises(OSError, match=r"^Cannot write '.*/model' \(") as error, translate_errors("write", location):
        raise OSError(error_code, message)
    assert SECRET not in format_traceback(error.value)
    assert error.value.errno == error_code
    unpickled_error = pickle.loads(pickle.dumps(error.value))
    assert unpickled_error.errno == error_code
    assert str(unpickled_error) == str(error.value)


def test_translated_input_error_hides_password_outside_url():
    with pytest.raises(InputError, match="invalid port") as error, translate_errors("open", URL):
        raise ValueError(f"invalid port {SECRET}")
    assert SECRET not in format_traceback(error.value)


@pytest.mark.parametrize(("name", "error_code"), [("missing", errno.ENOENT), ("large", errno.EFBIG)])
def test_invalid_file_error_keeps_errno_and_hides_credentials(tmp_path, name, error_code):
    directory = Directory(f"memory://{tmp_path.name}?token={SECRET}&id=7")
    directory.write("large", b"four")
    with pytest.raises(InvalidFileError) as error:
        directory.read(name, 3)
    assert error.value.errno == error_code
    assert SECRET not in format_traceback(error.value)


def test_repr_hides_credentials():
    assert repr(Directory(URL)) == "Directory(url='https://example.org/model')"
