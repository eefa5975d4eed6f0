"""The CUDA back end. It needs the `cuda` extra, so import it only for a CUDA device."""
