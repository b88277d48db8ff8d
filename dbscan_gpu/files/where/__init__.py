"""The condition of `--where`, which selects the rows to cluster."""

from dbscan_gpu.files.where.evaluation import evaluate_condition as evaluate_condition
from dbscan_gpu.files.where.syntax import Node as Node
from dbscan_gpu.files.where.syntax import parse_condition as parse_condition
