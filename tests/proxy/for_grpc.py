"""A proxy for the Remote Execution API, with a fault.

`strict` is none: it stands for a hosted server, with TLS, a key, zstd and a small limit on batches.
"""

import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import zstandard
from buildstream._protos.build.bazel.remote.execution.v2 import remote_execution_pb2 as api
from buildstream._protos.google.bytestream import bytestream_pb2 as bytestream
from buildstream._protos.google.longrunning import operations_pb2 as operations
from common import FAULT, UPSTREAM, count, damaged, hang, log, meet_other_writer

BATCH_LIMIT = 1000
# Under the fault `crowded`, it has this many calls open at most, as BuildGrid has one for each of its threads.
MOST_CALLS = 3
COMPRESSED = "compressed-blobs/zstd"
UPLOAD_ID = re.compile(rb"uploads/[0-9a-f-]{36}")
Code = grpc.StatusCode

upstream = grpc.insecure_channel(UPSTREAM)
asked_often = threading.Event()
free_calls = threading.Semaphore(MOST_CALLS)


def read_blob(digest, instance):
    name = f"{instance}/blobs/{digest.hash}/{digest.size_bytes}".lstrip("/")
    request = bytestream.ReadRequest(resource_name=name).SerializeToString()
    chunks = upstream.unary_stream("/google.bytestream.ByteStream/Read")(request)
    return b"".join(bytestream.ReadResponse.FromString(chunk).data for chunk in chunks)


def unfinished(stage):
    operation = operations.Operation(name="stalled")
    operation.metadata.Pack(api.ExecuteOperationMetadata(stage=stage))
    return operation.SerializeToString()


class Methods:
    """Each takes the requests of a call, a function that passes requests on, and the call. It yields the responses."""

    def GetCapabilities(requests, forward, call):
        stated = api.ServerCapabilities.FromString(next(forward(requests)))
        if FAULT == "strict":
            stated.cache_capabilities.max_batch_total_size_bytes = BATCH_LIMIT
            stated.cache_capabilities.supported_compressors.append(api.Compressor.ZSTD)
        if FAULT == "hang-later" and count("capabilities") > 1:
            hang()
        if FAULT == "quiet" and count("capabilities") > 4:
            asked_often.set()
        if FAULT == "cache-only":
            stated.ClearField("execution_capabilities")
        yield stated.SerializeToString()

    def FindMissingBlobs(requests, forward, call):
        # The last digest that is asked for with an action's inputs is the action's own.
        digests = api.FindMissingBlobsRequest.FromString(requests[0]).blob_digests
        if FAULT == "stutter" and len(digests) > 1 and count(digests[-1].hash) == 1:
            return iter([b""])
        return forward(requests)

    def BatchUpdateBlobs(requests, forward, call):
        if FAULT == "strict" and len(requests[0]) > BATCH_LIMIT:
            call.abort(Code.INVALID_ARGUMENT, "the batch is too large")
        return forward(requests)

    def Write(requests, forward, call):
        writes = [bytestream.WriteRequest.FromString(request) for request in requests]
        name = writes[0].resource_name
        log("upload", name=name)
        if COMPRESSED not in name:
            return forward(requests)
        data = b""
        for write in writes:
            assert write.write_offset == len(data) and write.finish_write == (write is writes[-1])
            data += write.data
        data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
        size = 1 << 20
        plain = name.replace(COMPRESSED, "blobs")
        chunks = (
            bytestream.WriteRequest(
                resource_name=plain, write_offset=at, data=data[at : at + size], finish_write=at + size >= len(data)
            )
            for at in range(0, len(data), size)
        )
        return forward(chunk.SerializeToString() for chunk in chunks)

    def Read(requests, forward, call):
        name = bytestream.ReadRequest.FromString(requests[0]).resource_name
        log("download", name=name)
        if FAULT == "evict":
            call.abort(Code.NOT_FOUND, "evicted")
        request = bytestream.ReadRequest(resource_name=name.replace(COMPRESSED, "blobs"))
        data = b"".join(
            bytestream.ReadResponse.FromString(chunk).data for chunk in forward([request.SerializeToString()])
        )
        data = damaged(data) if FAULT == "corrupt" else data
        yield bytestream.ReadResponse(data=zstandard.compress(data) if COMPRESSED in name else data).SerializeToString()

    def UpdateActionResult(requests, forward, call):
        request = api.UpdateActionResultRequest.FromString(requests[0])
        # The API demands that these are there.
        action = api.Action.FromString(read_blob(request.action_digest, request.instance_name))
        read_blob(action.command_digest, request.instance_name)
        if FAULT == "race":
            meet_other_writer(request.action_digest.hash)
        return forward(requests)

    def Execute(requests, forward, call):
        request = api.ExecuteRequest.FromString(requests[0])
        if FAULT == "strict":
            action = api.Action.FromString(read_blob(request.action_digest, request.instance_name))
            log("action", properties=[f"{each.name}={each.value}" for each in action.platform.properties])
        if FAULT == "crowded":
            yield unfinished(api.ExecutionStage.QUEUED)
            # A worker needs a call of its own to take a step.
            while not free_calls.acquire(timeout=0.05):
                if not call.is_active():
                    return
            free_calls.release()
        if FAULT == "quiet":
            yield unfinished(api.ExecutionStage.EXECUTING)
            asked_often.wait()
        if FAULT == "forget" and count(request.action_digest.hash) == 1:
            yield unfinished(api.ExecutionStage.EXECUTING)
            hang()
        if FAULT in ("stall", "no-workers", "hang-later", "die"):
            yield from Methods.WaitExecution(requests, forward, call)
        for message in forward(requests):
            operation = operations.Operation.FromString(message)
            if operation.done and FAULT in ("bad-worker", "stray-outputs"):
                response = api.ExecuteResponse.FromString(operation.response.value)
                if FAULT == "bad-worker":
                    response.result.exit_code = 1
                    response.result.ClearField("stderr_digest")
                    response.result.stderr_raw = b"error: made up"
                else:
                    for path in ("../../../stray", os.path.abspath("stray")):
                        response.result.output_files.add(path=path, digest=response.result.output_files[0].digest)
                operation.response.Pack(response)
            yield operation.SerializeToString()
            if FAULT == "stutter" and not operation.done:
                call.abort(Code.UNAVAILABLE, "the stream broke")

    def WaitExecution(requests, forward, call):
        if FAULT == "quiet":
            hang()
        if FAULT == "forget" and api.WaitExecutionRequest.FromString(requests[0]).name == "stalled":
            call.abort(Code.NOT_FOUND, "no such operation")
        if FAULT not in ("stall", "no-workers", "hang-later", "die"):
            return (yield from forward(requests))
        if FAULT != "hang-later" or count("waits") == 1:
            yield unfinished(api.ExecutionStage.QUEUED if FAULT == "no-workers" else api.ExecutionStage.EXECUTING)
        if FAULT == "die":
            time.sleep(0.1)
            os._exit(1)
        while call.is_active():
            time.sleep(0.05)


class Proxy(grpc.GenericRpcHandler):
    def service(self, details):
        method = details.method.rsplit("/", 1)[1]
        headers = dict(details.invocation_metadata)

        def handle(requests, call):
            requests = list(requests)
            log(method, key=headers.get("x-key"))
            if FAULT == "hang":
                hang()
            if FAULT == "die" and method == "GetActionResult" and count("lookups") > 3:
                os._exit(1)
            if FAULT == "throttle" or FAULT == "stutter" and count((method, UPLOAD_ID.sub(b"", requests[0]))) == 1:
                call.abort(Code.RESOURCE_EXHAUSTED, "slow down")
            if FAULT == "crowded":
                if not free_calls.acquire(blocking=False):
                    log("refused")
                    call.abort(Code.RESOURCE_EXHAUSTED, "too many calls are open")
                if not call.add_callback(free_calls.release):
                    free_calls.release()
            if FAULT == "refuse" or FAULT == "strict" and "x-key" not in headers:
                call.abort(Code.UNAUTHENTICATED, f"no such key: {headers.get('x-key')}")

            def forward(requests):
                return upstream.stream_stream(details.method)(iter(requests))

            try:
                yield from getattr(Methods, method, lambda *_: forward(requests))(requests, forward, call)
            except grpc.RpcError as error:
                call.abort(error.code(), error.details())

        return grpc.stream_stream_rpc_method_handler(handle)


server = grpc.server(ThreadPoolExecutor(200), [Proxy()])
if FAULT == "strict":
    import trustme

    authority = trustme.CA()
    authority.cert_pem.write_to_path("authority.pem")
    own = authority.issue_cert("127.0.0.1")
    credentials = grpc.ssl_server_credentials([(own.private_key_pem.bytes(), own.cert_chain_pems[0].bytes())])
    port = server.add_secure_port("127.0.0.1:0", credentials)
else:
    port = server.add_insecure_port("127.0.0.1:0")
server.start()
print(port, flush=True)
server.wait_for_termination()
