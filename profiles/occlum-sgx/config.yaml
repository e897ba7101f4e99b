# Occlum on SGX. It stops if the hardware is missing, and never falls back.
executor: tee
tee-backend: occlum-sgx
cores: all
rerun-incomplete: true
