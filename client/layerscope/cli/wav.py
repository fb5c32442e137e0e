"""PCM .wav files."""

import wave
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from layerscope.errors import InvalidInput


def read_wav(path: Path) -> tuple[NDArray[np.float32], int]:
    """The mean of its channels, from -1 to 1, and its sample rate."""
    try:
        with wave.open(str(path)) as file:
            channels, width, rate = file.getnchannels(), file.getsampwidth(), file.getframerate()
            data = file.readframes(file.getnframes())
        if width > 4 or not data or len(data) % (channels * width):
            raise EOFError
    except (wave.Error, EOFError, RuntimeError) as error:
        raise InvalidInput(
            f"cannot read {str(path)!r} as PCM audio ({str(error) or 'it is empty or cut short'}); "
            "save it as a 16-bit .wav, or as a .npy to go with --rate"
        ) from None
    # Each sample becomes the high bytes of an int32, so that one scale fits every width.
    words = np.zeros((len(data) // width, 4), np.uint8)
    words[:, 4 - width :] = np.frombuffer(data, np.uint8).reshape(-1, width)
    if width == 1:
        words[:, 3] ^= 0x80  # 8-bit samples alone are unsigned.
    waveform: NDArray[np.float32] = (words.view("<i4").reshape(-1, channels).mean(1) / 2**31).astype(np.float32)
    return waveform, rate
