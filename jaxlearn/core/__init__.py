"""What every engine stands on: parameters, results, errors and the making of kernels."""
