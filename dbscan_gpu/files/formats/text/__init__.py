"""The delimited text formats."""

from dbscan_gpu.files.formats.text.reader import is_trajectory as is_trajectory
from dbscan_gpu.files.formats.text.reader import read_cloud as read_cloud
from dbscan_gpu.files.formats.text.writer import create_writer as create_writer
