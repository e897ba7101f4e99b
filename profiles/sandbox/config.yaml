# Namespaces and a private decrypting mount. No protection against the machine's root.
executor: tee
tee-backend: sandbox
cores: all
rerun-incomplete: true
