# Submits each job to Slurm. Name it after the backend's profile: --profile gramine-sgx --profile slurm
# The settings of snakemake-executor-plugin-slurm, such as slurm-qos, work here too.
executor: tee
tee-slurm: true
jobs: 100
# No limit: a job's threads do not depend on the submit host's cores.
cores: 0
# A node that dies costs its job one retry, and not the run.
retries: 1
# Seconds to wait for a file that another machine wrote.
latency-wait: 60
rerun-incomplete: true
