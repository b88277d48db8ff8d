"""The HDF5 format."""

from dbscan_gpu.files.formats.hdf5.reader import read_cloud as read_cloud
from dbscan_gpu.files.formats.hdf5.writer import create_writer as create_writer
