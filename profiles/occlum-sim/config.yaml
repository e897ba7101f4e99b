# Occlum in simulation mode. It runs the same image as on SGX, and protects nothing from root.
executor: tee
tee-backend: occlum-sim
cores: all
rerun-incomplete: true
