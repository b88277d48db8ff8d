"""The cluster hierarchy of a minimum spanning tree, whose edges ascend by weight.

The kernels are sequential, take near-linear time, and do not recurse.
"""
