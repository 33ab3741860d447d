"""Our descriptions of Hadoop's messages and site files, checked against Hadoop's own classes."""

import os
import subprocess
from pathlib import Path

import pytest
from google.protobuf.descriptor import FieldDescriptor

from ripstop.hadoop import HAServiceProtocol
from ripstop.hadoop.hdfs.client import ClientProtocolPB
from ripstop.hadoop.master.protocols import (
    ApplicationMasterProtocolPB,
    ContainerManagementProtocolPB,
)
from ripstop.hadoop.tracker.protocol import ResourceTrackerPB
from ripstop.hadoop.yarn.protocol import ApplicationClientProtocolPB
from tests.support.hadoop import HADOOP_2, JVM_FLAGS, RELEASE, classpath
from tests.support.hadoop_admin import HA_PROTOCOL, java_services
from tests.support.hadoop_conf import ENVIRONMENT, EXPECTED, write_awkward_files
from tests.support.peers import program

pytestmark = pytest.mark.heavy

PROTOCOLS = {
    HA_PROTOCOL: HAServiceProtocol,
    "hdfs": ClientProtocolPB,
    "scheduler": ApplicationMasterProtocolPB,
    "containers": ContainerManagementProtocolPB,
    "tracker": ResourceTrackerPB,
    "yarn": ApplicationClientProtocolPB,
}
RENAMED_VALUES = {"DIRECTORY": "DIR"}


def shape(field):
    same_on_the_wire = {FieldDescriptor.TYPE_STRING: FieldDescriptor.TYPE_BYTES}
    return same_on_the_wire.get(field.type, field.type), field.is_repeated, field.is_required


def assert_part_of(ours, theirs):
    required = {field.number for field in theirs.fields if field.is_required}
    assert required <= {*ours.fields_by_number}, ours.full_name
    for field in ours.fields:
        if HADOOP_2 and field.number not in theirs.fields_by_number:
            continue
        original = theirs.fields_by_number[field.number]
        assert shape(field) == shape(original), field.full_name
        if field.message_type and field.message_type is not ours:
            assert_part_of(field.message_type, original.message_type)
        if field.enum_type:
            for value in original.enum_type.values:
                name = field.enum_type.values_by_number[value.number].name
                assert value.name.endswith(RENAMED_VALUES.get(name, name))


@pytest.mark.parametrize("alias", PROTOCOLS)
def test_every_field_has_hadoops_number_and_type(alias):
    for method in PROTOCOLS[alias].spec.methods:
        original = java_services()[alias].methods_by_name[method.name]
        assert_part_of(method.parameters[0].DESCRIPTOR, original.input_type)
        assert_part_of(method.result.DESCRIPTOR, original.output_type)


def test_hadoop_reads_the_awkward_site_files_as_we_do(tmp_path):
    write_awkward_files(tmp_path)
    source = Path(__file__).with_name("PrintSettings.java")
    jars = f"{tmp_path}:{classpath(RELEASE)}"
    # Hadoop 2 knows no ${env.NAME}, and fails on a value that refers to itself.
    newer = ("env.", "itself") if HADOOP_2 else ()
    expected = {key: value for key, value in EXPECTED.items() if not key.startswith(newer)}
    output = subprocess.check_output(
        [program("java"), *JVM_FLAGS, "-cp", jars, source, *expected],
        env=os.environ | ENVIRONMENT,
        text=True,
    )
    values = [None if line == "null" else line for line in output.splitlines()]
    assert dict(zip(expected, values, strict=True)) == expected
