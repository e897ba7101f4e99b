samples: samples.csv
reference: data/reference.fa
# Calls that match this bcftools expression are marked LowQuality.
exclude: QUAL < 20 || INFO/DP < 5
