"""Small integer *codes* for the stored coordinates of a float32 Euclidean tree.

Integer dot products are exact, and processors compute two to four times as many of them as of
float32 ones. Codes only reject pairs: the rest go on to the usual distance test.
"""
