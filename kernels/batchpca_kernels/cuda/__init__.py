"""numba.cuda kernels.

They take device arrays as bare pointers, which cost far less to pass and to index than numba's
arrays. Each module's public functions size the launches and queue them on a `runtime.Stream`.
"""
