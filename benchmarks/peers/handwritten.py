"""The gRPC server that one would write by hand: cloning hooks, then a protobuf message a layer."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_OPTIONS = [("grpc.max_send_message_length", -1), ("grpc.max_receive_message_length", -1)]


def _layer_message() -> type:
    """message Layer { string name = 1; repeated int64 shape = 2; bytes data = 3; }"""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="handwritten.proto", package="handwritten", syntax="proto3")
    fields = file.message_type.add(name="Layer").field
    fields.add(name="name", number=1, type=field.TYPE_STRING)
    fields.add(name="shape", number=2, type=field.TYPE_INT64, label=field.LABEL_REPEATED)
    fields.add(name="data", number=3, type=field.TYPE_BYTES)
    return message_factory.GetMessageClass(descriptor_pool.Default().Add(file).message_types_by_name["Layer"])


Layer = _layer_message()


def _array(layer) -> np.ndarray:
    return np.frombuffer(layer.data, np.float32).reshape(layer.shape)


def client(address: str):
    channel = grpc.insecure_channel(address, _OPTIONS)
    call = channel.unary_stream("/Peer/Layers", Layer.SerializeToString, Layer.FromString)
    return lambda x: {layer.name: _array(layer) for layer in call(Layer(shape=x.shape, data=x.tobytes()))}


def empty_call(address: str):
    call = grpc.insecure_channel(address).unary_unary("/Peer/Empty")
    return lambda: call(b"")


if __name__ == "__main__":
    from benchmarks import models

    model = models.resnet50()

    def layers(request, _context):
        for name, value in models.hooked_pass(model, _array(request).copy()).items():
            yield Layer(name=name, shape=value.shape, data=value.tobytes())

    methods = {
        "Layers": grpc.unary_stream_rpc_method_handler(layers, Layer.FromString, Layer.SerializeToString),
        "Empty": grpc.unary_unary_rpc_method_handler(lambda request, _context: b""),
    }
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("Peer", methods)], options=_OPTIONS
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"127.0.0.1:{port}", flush=True)
    server.wait_for_termination()
