"""The protocol's messages, in a descriptor pool of their own.

Generated code would put `inference.*` in protobuf's default pool, and tritonclient, which does so too, could then not
be imported in the same process.
"""

from typing import Any

from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

_METHODS = ("ServerLive", "ServerReady", "ModelReady", "ServerMetadata", "ModelMetadata", "ModelInfer")
_TENSOR = "string name, string datatype, int64[] shape"
_INFER = "string model_name, string model_version, string id, InferParameter{} parameters"
# Fields are numbered from 1 in this order. `[]` is repeated, `{}` a map from strings, and `?` a member of a oneof.
_MESSAGES = {
    "ServerLiveRequest": "",
    "ServerLiveResponse": "bool live",
    "ServerReadyRequest": "",
    "ServerReadyResponse": "bool ready",
    "ModelReadyRequest": "string name, string version",
    "ModelReadyResponse": "bool ready",
    "ServerMetadataRequest": "",
    "ServerMetadataResponse": "string name, string version, string[] extensions",
    "ModelMetadataRequest": "string name, string version",
    "ModelMetadataResponse": (
        "string name, string[] versions, string platform, TensorMetadata[] inputs, TensorMetadata[] outputs"
    ),
    "TensorMetadata": _TENSOR,
    "ModelInferRequest": (
        f"{_INFER}, InferTensor[] inputs, InferRequestedOutputTensor[] outputs, bytes[] raw_input_contents"
    ),
    "ModelInferResponse": f"{_INFER}, InferTensor[] outputs, bytes[] raw_output_contents",
    "InferTensor": _TENSOR + ", InferParameter{} parameters, InferTensorContents contents",
    "InferRequestedOutputTensor": "string name, InferParameter{} parameters",
    "InferParameter": (
        "bool? bool_param, int64? int64_param, string? string_param, double? double_param, uint64? uint64_param"
    ),
    "InferTensorContents": (
        "bool[] bool_contents, int32[] int_contents, int64[] int64_contents, uint32[] uint_contents, "
        "uint64[] uint64_contents, float[] fp32_contents, double[] fp64_contents, bytes[] bytes_contents"
    ),
}


def _add_fields(message: DescriptorProto, fields: str) -> None:
    for number, text in enumerate(filter(None, fields.split(", ")), 1):
        marked, name = text.split()
        kind = marked.rstrip("[]{}?")
        field = message.field.add(name=name, number=number)
        field.label = field.LABEL_REPEATED if marked.endswith(("[]", "{}")) else field.LABEL_OPTIONAL
        if marked.endswith("?"):
            field.oneof_index = 0
            if not message.oneof_decl:
                message.oneof_decl.add(name="parameter_choice")
        if marked.endswith("{}"):
            entry = message.nested_type.add(name=f"{name.title()}Entry")
            entry.options.map_entry = True
            _add_fields(entry, f"string key, {kind} value")
            kind = f"{message.name}.{entry.name}"
        if kind.islower():
            field.type = FieldDescriptorProto.Type.Value(f"TYPE_{kind.upper()}")
        else:
            field.type, field.type_name = field.TYPE_MESSAGE, f".inference.{kind}"


def _describe() -> FileDescriptorProto:
    file = FileDescriptorProto(name="open_inference.proto", package="inference", syntax="proto3")
    for name, fields in _MESSAGES.items():
        _add_fields(file.message_type.add(name=name), fields)
    service = file.service.add(name="GRPCInferenceService")
    for name in _METHODS:
        service.method.add(name=name, input_type=f".inference.{name}Request", output_type=f".inference.{name}Response")
    return file


_FILE = DescriptorPool().AddSerializedFile(_describe().SerializeToString())
SERVICE = _FILE.services_by_name["GRPCInferenceService"]


def message(kind: str, /, **fields: Any) -> Any:
    return GetMessageClass(_FILE.message_types_by_name[kind])(**fields)
