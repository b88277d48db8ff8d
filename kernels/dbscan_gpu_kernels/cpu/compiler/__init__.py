"""A Numba pipeline for kernels, which allocate nothing and inline every call.

Numba's own pipeline runs some 25 passes on each variant of each function, optimises it and
generates its machine code, then repeats the last two steps in each caller. This one keeps Numba's
types and operators, and emits and optimises one LLVM function for each kernel.

It uses Numba's private interfaces, so pyproject.toml allows only one minor release. It leaves the
compilation of other packages' functions unchanged.
"""
