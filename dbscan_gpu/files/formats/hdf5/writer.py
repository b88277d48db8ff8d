"""Write HDF5: a copy of the whole file with labels, or a subset of the clustered datasets."""

import posixpath
import shutil
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np
from h5py import h5a, h5d, h5o, h5t
from numpy.lib.recfunctions import flatten_descr

from dbscan_gpu.errors import FileError
from dbscan_gpu.files.cloud import Array, Cloud, RowSelector, RowWriter, append_labels
from dbscan_gpu.files.formats.hdf5.reader import Hdf5Cloud, can_copy_bytes

COPY_SIZE = 1 << 22


def create_writer(cloud: Cloud, path: Path) -> RowWriter:
    if not isinstance(cloud, Hdf5Cloud):
        raise FileError(path, "only HDF5 can be written as HDF5; use .parquet, .csv or .ply")
    main_name = cloud.fields[0].dataset
    label_name = posixpath.join(posixpath.dirname(main_name), cloud.label_field)
    pairs = zip(cloud.fields, cloud.names, strict=True)
    old_labels = {
        field.dataset for field, name in pairs if field.key is None and cloud.is_label(name)
    }
    is_table = cloud.entries[main_name].is_table
    with h5py.File(cloud.path) as source:
        # Replacing a table would break the other links and references to it.
        is_extensible = is_table and not _may_be_referenced(source, main_name)
        is_name_taken = source.id.links.exists(label_name.encode()) and label_name not in old_labels
    if is_name_taken and not is_extensible:
        raise FileError(cloud.path, f"'{label_name}' is other data; choose another --label-field")
    if not is_extensible and any(map(cloud.is_label, cloud.entries[main_name].dtype.names or ())):
        cause = f"other objects may refer to '{main_name}', so its labels cannot be replaced"
        raise FileError(cloud.path, f"{cause}; choose another --label-field")

    def copy_file(source: Any, stream: BinaryIO, labels: Array) -> None:
        with cloud.path.open("rb") as content:
            shutil.copyfileobj(content, stream, COPY_SIZE)
        with h5py.File(stream, "r+") as output:
            for name in old_labels:
                del output[name]
            if is_extensible:
                del output[main_name]
                records = append_labels(cloud.get_array(main_name), labels, cloud.label_field)
                _write_labelled_table(source[main_name], output, records)
            else:
                output[label_name] = labels

    def write_subset(source: Any, stream: BinaryIO, rows: Array, labels: Array) -> None:
        with h5py.File(stream, "w") as output:
            for name in cloud.entries.keys() - old_labels:
                values = cloud.get_array(name)[rows]
                output[name] = (
                    append_labels(values, labels, cloud.label_field) if is_table else values
                )
                _copy_attributes(source[name], output[name])
                _describe_label_for_pytables(output[name])
            if not is_table:
                output[label_name] = labels
            parts = main_name.split("/")
            for depth in range(len(parts)):
                group = "/" + "/".join(parts[:depth])
                _copy_attributes(source[group], output[group])

    def write_rows(stream: BinaryIO, rows: RowSelector, labels: Array) -> None:
        with h5py.File(cloud.path) as source:
            if isinstance(rows, slice):
                copy_file(source, stream, labels)
            else:
                write_subset(source, stream, rows, labels)

    return write_rows


def _may_be_referenced(file: Any, name: str) -> bool:
    """Whether the dataset `name` has a second hard link, or the file stores any reference."""
    nodes = [file]
    file.visititems(lambda _, node: nodes.append(node))
    types = [node.id.get_type() for node in nodes if isinstance(node, h5py.Dataset)]
    types += [node.attrs.get_id(key).get_type() for node in nodes for key in node.attrs]
    return h5o.get_info(file[name].id).rc > 1 or any(map(_has_references, types))


def _has_references(data_type: Any) -> bool:
    return bool(data_type.detect_class(h5t.REFERENCE))


def _write_labelled_table(table: Any, output: Any, records: Array) -> None:
    """Replace `table` by `records`, whose last member is new. Types, chunks and filters remain."""
    old_type = table.id.get_type()
    *old_names, label_field = records.dtype.names or ()
    members = [
        (name.encode(), old_type.get_member_type(old_type.get_member_index(name.encode())))
        for name in old_names
    ]
    members.append((label_field.encode(), h5t.STD_I32LE))
    new_type, offset = h5t.create(h5t.COMPOUND, sum(each.get_size() for _, each in members)), 0
    for name, member_type in members:
        new_type.insert(name, offset, member_type)
        offset += member_type.get_size()
    properties = table.id.get_create_plist()
    if table.chunks:  # The old layout includes the old record size.
        properties.set_chunk(table.chunks)
    elif properties.get_layout() == h5d.COMPACT:  # It is limited to 64 KB.
        properties.set_layout(h5d.CONTIGUOUS)
    dataset = h5d.create(output.id, None, new_type, table.id.get_space(), properties)
    dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, records, new_type if can_copy_bytes(table) else None)
    output[table.name] = h5py.Dataset(dataset)
    _copy_attributes(table, output[table.name])
    _describe_label_for_pytables(output[table.name])


def _describe_label_for_pytables(table: Any) -> None:
    """PyTables, and so pandas, cannot open its table unless attributes describe every member."""
    if "FIELD_0_FILL" in table.attrs:
        index = len(flatten_descr(table.dtype)) - 1
        table.attrs[f"FIELD_{index}_NAME"] = np.bytes_(table.dtype.names[-1])
        table.attrs[f"FIELD_{index}_FILL"] = np.int32(0)


def _copy_attributes(source: Any, target: Any) -> None:
    """Copy with the same types. References are omitted, since their targets are not copied."""
    for name in source.attrs:
        attribute = source.attrs.get_id(name)
        data_type = attribute.get_type()
        if _has_references(data_type):
            continue
        copy = h5a.create(target.id, attribute.name, data_type.copy(), attribute.get_space())
        if attribute.shape is not None:
            memory_type = h5t.py_create(attribute.dtype) if attribute.dtype.hasobject else data_type
            values = np.zeros(attribute.shape, attribute.dtype)
            attribute.read(values, memory_type)
            copy.write(values, memory_type)
