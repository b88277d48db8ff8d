"""Convex hulls of many small or large segments of points, in one call.

Barber, Dobkin and Huhdanpaa, "The Quickhull algorithm for convex hulls", 1996. Coordinates are
integers and every orientation test is exact, so degenerate input needs no tolerance. Calling Qhull
for each segment would cost as much as a hundred small hulls.
"""
