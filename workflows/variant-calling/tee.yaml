sealed:
  - data/reads
release:
  - results/summary.tsv
