sort -r "${snakemake_input[data]}" > "${snakemake_output[0]}"
