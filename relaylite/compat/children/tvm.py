"""What a legacy program's child process finds when it imports `tvm`."""

from relaylite.compat.children import take_over

take_over(__name__)
