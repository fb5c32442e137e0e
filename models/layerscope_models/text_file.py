"""Reads the text files that an operator writes."""

from pathlib import Path

from layerscope_models.errors import BadInput, Missing


def read_text(path: Path, what: str) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnicodeError
    except OSError as error:
        raise Missing(f"cannot read the {what} {str(path)!r}: {error.strerror}; check the path") from error
    except UnicodeError as error:
        raise BadInput(f"the {what} {str(path)!r} is not UTF-8 text: save it as UTF-8") from error
    return text
