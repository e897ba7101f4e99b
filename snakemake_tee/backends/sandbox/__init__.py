"""Namespaces and a private decrypting mount. The machine's root can still read everything."""
