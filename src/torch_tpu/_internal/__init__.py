"""The underscore names of Google's package that released libraries import, and no others."""
