"""The stream to the server: a few batches in flight, and a new stream after an outage."""

import os
import time
from array import array
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Self

from layerscope._assembler import Assembler, cut_short
from layerscope._channel import Channel, Stream
from layerscope.errors import Error, InvalidInput, Timeout, Unauthenticated, Unavailable
from layerscope.evaluation.parcels import Parcel, pack
from layerscope.results import Origin, Result, Results
from layerscope.v1.evaluate_pb2 import BatchMark, EvaluateRequest, Evaluation

_IN_FLIGHT = 3  # One in the pass, one being decoded, and one on its way.
_PAUSE_SECONDS = 0.2


@dataclass(frozen=True)
class Answer:
    parcel: Parcel
    done: BatchMark.Done
    results: list[Result]
    about: Results[Any]
    """Empty, with the origin and the batch's tokens."""

    @property
    def file_digests(self) -> Sequence[int]:
        """From whichever side read the files."""
        return self.parcel.file_digests or self.done.file_digests


class Link:
    """The caller's data is drawn on the caller's thread, and no further ahead than the batches in flight."""

    def __init__(self, channel: Channel, plan: Evaluation, retry: float, timeout: float | None) -> None:
        self.origin = Origin()
        self.labels: list[str] = []
        self.files: list[bytes] = []
        self.setup = BatchMark.Setup()
        self._channel, self._plan, self._retry = channel, plan, retry
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._stream: Stream | None = None
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()
        self._flying: deque[Parcel] = deque()
        self._answered: list[tuple[Sequence[bytes], Sequence[int]]] = []  # Each batch's server files, and digests.

    def __enter__(self) -> Self:
        try:
            self._call()
            self._read_opening()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with closing(self), suppress(Error):
            if self._stream is not None and not (failure or self._flying):
                # Only the server can end the call with OK, and otherwise its log would say CANCELLED.
                self._requests.put(None)
                deque(self._parts, maxlen=0)

    def close(self) -> None:
        """Ends the stream. `answers` opens another if it is used again."""
        if self._stream is not None:
            self._stream.cancel()
            self._requests.put(None)
            self._assembler.close()
            self._stream = None

    def answers(self, parcels: Iterator[Parcel]) -> Iterator[Answer]:
        """Whatever `parcels` raises comes after the answers to the batches before it."""
        failure: Exception | None = None
        more = True
        while more or self._flying:
            while more and len(self._flying) < _IN_FLIGHT:
                try:
                    self._flying.append(next(parcels))
                except Exception as error:
                    more, failure = False, None if isinstance(error, StopIteration) else error
                else:
                    self._send(self._flying[-1])
            if self._flying:
                yield self._answer()
        if failure:
            raise failure

    def _send(self, parcel: Parcel) -> None:
        for message in parcel.messages if self._stream else ():
            self._requests.put(message)

    def _call(self) -> None:
        left = None if self._deadline is None else self._deadline - time.monotonic()
        if left is not None and left <= 0:
            raise Timeout("the call ran past its timeout; raise the timeout, or ask for less")
        self._requests, self._assembler = SimpleQueue(), Assembler()
        self._requests.put(EvaluateRequest(evaluation=self._plan).SerializeToString())
        self._stream = self._channel.duplex("Evaluate", iter(self._requests.get, None), left)
        self._parts = _parts(self._stream, self._assembler)

    def _read_opening(self) -> None:
        labels: list[str] = []
        files: list[bytes] = []
        while not (isinstance(mark := next(self._parts), BatchMark) and mark.HasField("setup")):
            if isinstance(mark, BatchMark):
                labels += mark.names.labels
                files += mark.names.files
        if self.setup.weights and mark.setup != self.setup:
            raise InvalidInput(
                "the server came back with other weights, preprocessing or data; restore them, and call again"
            )
        self.origin, self.setup = self._assembler.origin or Origin(), mark.setup
        self.labels, self.files = labels, self.files or files

    def _require_same_files(self) -> None:
        """This may be another replica, and the setup's fingerprint leaves most contents out."""
        for files, _ in self._answered:
            self._send(Parcel(pack(None, files=files, digests_only=True)))
        for files, digests in self._answered:
            for file, then, now in zip(files, digests, self._read_batch()[0].file_digests, strict=True):
                if then != now:
                    raise InvalidInput(
                        f"the server came back with other contents in {os.fsdecode(file)!r}; "
                        "give every replica the same files, and call again"
                    )

    def _answer(self) -> Answer:
        give_up = None
        while True:
            try:
                if self._stream is None:
                    self._call()
                    self._read_opening()
                    self._require_same_files()
                    for parcel in self._flying:
                        self._send(parcel)
                return self._read_answer()
            except (Unavailable, Unauthenticated):  # A server that is starting may not have left its token yet.
                self.close()
                give_up = give_up or time.monotonic() + self._retry
                if time.monotonic() >= give_up or self._channel.closed or self._channel.inherited:
                    raise
                time.sleep(_PAUSE_SECONDS)

    def _read_answer(self) -> Answer:
        done, results, about = self._read_batch()
        if (parcel := self._flying.popleft()).server_files:
            self._answered.append((parcel.server_files, array("Q", done.file_digests)))
        return Answer(parcel, done, results, about)

    def _read_batch(self) -> tuple[BatchMark.Done, list[Result], Results[Any]]:
        results = []
        while not (isinstance(part := next(self._parts), BatchMark) and part.HasField("done")):
            if isinstance(part, Result):
                results.append(part)
        about = self._assembler.collect(())
        self._assembler.next_batch()
        return part.done, results, about


def _parts(stream: Stream, assembler: Assembler) -> Iterator[object]:
    for message in stream:
        yield from assembler.feed(message)
    raise cut_short()  # The client is the one to end this stream.
