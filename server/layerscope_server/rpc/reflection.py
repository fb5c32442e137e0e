"""Reflection over services whose descriptors live in different pools."""

from collections.abc import Sequence
from typing import Any

from google.protobuf.descriptor_pool import DescriptorPool
from grpc_reflection.v1alpha import reflection, reflection_pb2

SERVICE = reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"]


def _add(pool: DescriptorPool, file: Any) -> None:
    for dependency in file.dependencies:
        _add(pool, dependency)
    pool.AddSerializedFile(file.serialized_pb)


def reflector(services: Sequence[Any]) -> object:
    pool, services = DescriptorPool(), [*services, SERVICE]
    for service in services:
        _add(pool, service.file)
    return reflection.ReflectionServicer([service.full_name for service in services], pool)
