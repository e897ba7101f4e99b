rows <- read.table(snakemake@input[[1]])
write.csv(data.frame(total = sum(rows$V2), spread = sd(rows$V2)), snakemake@output[[1]])
writeLines(system2("sort", snakemake@input[[1]], stdout = TRUE), snakemake@output[[2]])
