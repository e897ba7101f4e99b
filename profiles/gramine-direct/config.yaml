# Gramine without SGX, to try a pipeline. No protection against the machine's root.
executor: tee
tee-backend: gramine-direct
cores: all
rerun-incomplete: true
