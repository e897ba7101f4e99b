sealed: [data]
attestation:
  # Only for a trial: the broker then gives keys to jobs that no hardware vouches for.
  allow_simulated: true
