"""Nearest neighbours and the minimum spanning tree, on the box tree."""

from dbscan_gpu_kernels.cpu.knn.conversion import convert_to_eps
from dbscan_gpu_kernels.cpu.knn.duplicates import find_surplus_duplicates
from dbscan_gpu_kernels.cpu.knn.index import CpuNearestIndex

__all__ = ["CpuNearestIndex", "convert_to_eps", "find_surplus_duplicates"]
