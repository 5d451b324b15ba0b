"""A build farm for benchmarks. It runs each kind of action once, and after that only waits for as long as that took.

The sources that it serves are copies of one file, named `copy_000` and so on, so a recorded result fits each of them
once the name in it is changed. Every call is answered after one round trip, and bandwidth is unlimited.
"""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, AsyncIterator, Iterator

import grpc
import zstandard
from buildstream._protos.build.bazel.remote.execution.v2 import remote_execution_pb2 as api
from buildstream._protos.google.bytestream import bytestream_pb2 as bytestream
from buildstream._protos.google.longrunning import operations_pb2 as operations

COPY_NAME = re.compile(r"copy_\d{3}")
OPS_ID = re.compile(r"-DTORCH_EXTENSION_NAME=\S+")
PROGRAMS = ("cicc", "ptxas", "cudafe++")
# The kinds of step that gcc runs, by the option at which it stops.
GCC_STEPS = {"-E": "preprocess", "-S": "host", "-c": "cxx"}
CHUNK_BYTES = 1 << 20

# A kind of step, and its arguments and the sizes of its files without the name of the copy.
Form = tuple[str, str]


@dataclass
class Recording:
    copy: str
    outputs: dict[str, bytes]
    stderr: bytes
    cpu_seconds: float

    def outputs_for(self, copy: str) -> Iterator[tuple[str, bytes]]:
        for path, data in self.outputs.items():
            # With equal PTX, all copies would share one run of ptxas.
            mark = f"// {copy}\n" if path.endswith(".ptx") else ""
            yield path, data.replace(self.copy.encode(), copy.encode()) + mark.encode()


def kind_of(arguments: list[str]) -> str:
    """What cukiln calls the step with this command."""
    programs = [Path(word).name for word in arguments if Path(word).name in PROGRAMS]
    return programs[0] if programs else next(kind for option, kind in GCC_STEPS.items() if option in arguments)


class Farm(grpc.GenericRpcHandler):  # type: ignore[misc]
    """The methods with capitals are the API's. Each takes the requests of a call, and yields its responses."""

    def __init__(self, workers: int, latency: float, seconds: dict[str, float]) -> None:
        """`seconds` replaces the recorded time of a kind of step."""
        self.latency, self.seconds = latency, seconds
        self.workers = asyncio.Semaphore(workers)
        self.recorders = asyncio.Semaphore(len(os.sched_getaffinity(0)))
        self.recordings: dict[Form, asyncio.Task[Recording]] = {}
        self.shapes: dict[str, int] = {}
        self.compressed_blobs: dict[str, bytes] = {}
        self.operations: dict[str, asyncio.Task[Any]] = {}
        self.busy_workers = self.most_busy_workers = 0
        self.worker_seconds = 0.0

    def service(self, details: Any) -> Any:
        method = getattr(self, details.method.rsplit("/", 1)[1])

        async def handle(stream: AsyncIterator[bytes], _call: object) -> AsyncIterator[bytes]:
            requests = [request async for request in stream]
            await asyncio.sleep(self.latency)
            async for response in method(requests):
                yield response.SerializeToString()

        return grpc.stream_stream_rpc_method_handler(handle)

    def get(self, digest: Any) -> bytes:
        if digest.size_bytes == 0:
            return b""
        return bytes(zstandard.decompress(self.compressed_blobs[digest.hash], digest.size_bytes))

    def put(self, data: bytes) -> Any:
        digest = api.Digest(hash=hashlib.sha256(data).hexdigest(), size_bytes=len(data))
        if digest.hash not in self.compressed_blobs:
            self.compressed_blobs[digest.hash] = zstandard.compress(data, 1)
        return digest

    def tree(self, digest: Any, folder: Path) -> Iterator[tuple[Path, Any]]:
        """Each path of an input root, with the digest of a file and `None` for a folder."""
        directory = api.Directory.FromString(self.get(digest))
        yield folder, None
        yield from ((folder / file.name, file.digest) for file in directory.files)
        for child in directory.directories:
            yield from self.tree(child.digest, folder / child.name)

    def shape(self, digest: Any) -> int:
        """A hash of the sizes of all files below a folder. Most actions share their folders of headers."""
        if digest.hash not in self.shapes:
            directory = api.Directory.FromString(self.get(digest))
            sizes = [file.digest.size_bytes for file in directory.files]
            self.shapes[digest.hash] = hash((*sizes, *(self.shape(child.digest) for child in directory.directories)))
        return self.shapes[digest.hash]

    def copy_among(self, digest: Any) -> str:
        """The copy that an input root is for, where the command does not say. Its launch stubs name it."""
        stubs = [file for file in api.Directory.FromString(self.get(digest)).files if file.name.endswith(".stub.c")]
        return next((name for file in stubs for name in COPY_NAME.findall(self.get(file.digest).decode())), "")

    def record(self, action: Any, command: Any, copy: str) -> Recording:
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as stderr:
            for path, digest in self.tree(action.input_root_digest, Path(folder)):
                if digest is None:
                    path.mkdir(exist_ok=True)
                else:
                    path.write_bytes(self.get(digest))
                    path.chmod(0o755)
            child = subprocess.Popen(command.arguments, cwd=folder, stderr=stderr)
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
            stderr.seek(0)
            if child.returncode != 0:
                raise RuntimeError(f"{command.arguments} failed: {stderr.read().decode()}")
            outputs = {path: Path(folder, path).read_bytes() for path in command.output_paths}
            return Recording(copy, outputs, stderr.read(), usage.ru_utime + usage.ru_stime)

    async def record_in_turn(self, action: Any, command: Any, copy: str) -> Recording:
        async with self.recorders:
            return await asyncio.to_thread(self.record, action, command, copy)

    async def occupy_worker(self, seconds: float) -> None:
        async with self.workers:
            self.busy_workers += 1
            self.most_busy_workers = max(self.most_busy_workers, self.busy_workers)
            await asyncio.sleep(seconds)
            self.busy_workers -= 1
            self.worker_seconds += seconds

    async def run(self, digest: Any) -> Any:
        action = api.Action.FromString(self.get(digest))
        command = api.Command.FromString(self.get(action.command_digest))
        kind = kind_of(command.arguments)
        # The ops' id holds a hash of the project's sources.
        arguments = OPS_ID.sub("", " ".join(command.arguments))
        copy = next(iter(COPY_NAME.findall(arguments)), "") or self.copy_among(action.input_root_digest)
        form = (kind, f"{COPY_NAME.sub('', arguments)} {self.shape(action.input_root_digest)}")

        if form in self.recordings:
            recording = await self.recordings[form]
            await self.occupy_worker(self.seconds.get(kind, recording.cpu_seconds))
        else:
            self.recordings[form] = asyncio.create_task(self.record_in_turn(action, command, copy))
            recording = await self.recordings[form]
        result = api.ActionResult(stderr_raw=recording.stderr)
        for path, data in recording.outputs_for(copy):
            result.output_files.add(path=path, digest=self.put(data))
        return api.ExecuteResponse(result=result)

    async def follow(self, name: str) -> AsyncIterator[Any]:
        operation = operations.Operation(name=name)
        yield operation
        operation.response.Pack(await asyncio.shield(self.operations[name]))
        operation.done = True
        yield operation

    def Execute(self, requests: list[bytes]) -> AsyncIterator[Any]:
        digest = api.ExecuteRequest.FromString(requests[0]).action_digest
        self.operations[digest.hash] = asyncio.create_task(self.run(digest))
        return self.follow(digest.hash)

    def WaitExecution(self, requests: list[bytes]) -> AsyncIterator[Any]:
        return self.follow(api.WaitExecutionRequest.FromString(requests[0]).name)

    async def GetCapabilities(self, _requests: list[bytes]) -> AsyncIterator[Any]:
        yield api.ServerCapabilities(
            cache_capabilities={"supported_compressors": [api.Compressor.ZSTD]},
            execution_capabilities={"exec_enabled": True},
        )

    async def FindMissingBlobs(self, requests: list[bytes]) -> AsyncIterator[Any]:
        digests = api.FindMissingBlobsRequest.FromString(requests[0]).blob_digests
        missing = [digest for digest in digests if digest.hash not in self.compressed_blobs]
        yield api.FindMissingBlobsResponse(missing_blob_digests=missing)

    async def BatchUpdateBlobs(self, requests: list[bytes]) -> AsyncIterator[Any]:
        uploads = api.BatchUpdateBlobsRequest.FromString(requests[0]).requests
        yield api.BatchUpdateBlobsResponse(responses=[{"digest": self.put(upload.data)} for upload in uploads])

    async def Write(self, requests: list[bytes]) -> AsyncIterator[Any]:
        writes = [bytestream.WriteRequest.FromString(request) for request in requests]
        data = b"".join(write.data for write in writes)
        self.compressed_blobs[writes[0].resource_name.split("/")[-2]] = data
        yield bytestream.WriteResponse(committed_size=len(data))

    async def Read(self, requests: list[bytes]) -> AsyncIterator[Any]:
        data = self.compressed_blobs[bytestream.ReadRequest.FromString(requests[0]).resource_name.split("/")[-2]]
        for start in range(0, len(data), CHUNK_BYTES):
            yield bytestream.ReadResponse(data=data[start : start + CHUNK_BYTES])

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        """Gives its URL."""
        server = grpc.aio.server(handlers=[self])
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        try:
            yield f"grpc://127.0.0.1:{port}"
        finally:
            await server.stop(None)
