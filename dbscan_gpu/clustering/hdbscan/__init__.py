"""HDBSCAN: flat clusters from the minimum spanning tree of mutual reachability."""
