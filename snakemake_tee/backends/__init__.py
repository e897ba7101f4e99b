"""A backend is a portable model, which the owner and a node share, and a launcher for the node."""

DEFAULT = "sandbox"
BUILT_IN = {
    "sandbox": "snakemake_tee.backends.sandbox.model:SANDBOX",
    "gramine-direct": "snakemake_tee.backends.gramine.model:DIRECT",
    "gramine-sgx": "snakemake_tee.backends.gramine.model:SGX",
    "occlum-sim": "snakemake_tee.backends.occlum.model:SIMULATION",
    "occlum-sgx": "snakemake_tee.backends.occlum.model:SGX",
}
