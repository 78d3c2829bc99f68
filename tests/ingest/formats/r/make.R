# Saves one simulated experiment in each of the forms that R users keep one in. Run it in this folder.
suppressMessages({library(SummarizedExperiment); library(Biobase); library(edgeR); library(Matrix)})

genes <- c("CD3E", "CD19", "CD14", "NKG7", "LYZ", "MS4A1")
samples <- c("001", "Zo\u00eb", "c")
counts <- outer(0:5, 1:3, function(gene, sample) 100L * gene * sample)
dimnames(counts) <- list(genes, samples)
sheet <- data.frame(
  group = factor(c("ill", "well", NA)), age = c(30L, NA, 41L), seen = as.Date("2024-02-01") + 0:2,
  fasted = c(TRUE, FALSE, NA), row.names = samples
)
keep <- function(value, name, ...) saveRDS(value, paste0(name, ".rds"), ...)

keep(counts, "matrix")
keep(counts, "matrix_ascii", ascii = TRUE)
keep(counts + 0, "matrix_version_2", version = 2, compress = "xz")
keep(as.data.frame(counts), "data_frame")
keep(data.frame(gene = factor(genes), counts, check.names = FALSE, row.names = NULL), "data_frame_with_gene_column")
keep(DataFrame(counts, check.names = FALSE), "DFrame")
sparse <- Matrix(counts, sparse = TRUE)
keep(sparse, "dgCMatrix")
keep(as(sparse, "TsparseMatrix"), "dgTMatrix")
keep(as(sparse, "RsparseMatrix"), "dgRMatrix")
keep(Matrix(counts + 0, sparse = FALSE), "dgeMatrix")
keep(list(counts = counts, abundance = counts / 7, length = counts, countsFromAbundance = "no"), "tximport")

keep(SummarizedExperiment(list(logs = log2(counts + 1), counts = counts), colData = sheet), "SummarizedExperiment")
ranges <- setNames(GRanges("chr1", IRanges(1:6, 11:16)), genes)
keep(SummarizedExperiment(list(counts = sparse), rowRanges = ranges, colData = sheet), "RangedSummarizedExperiment")
ids <- paste0("locus", 1:6)
exons <- split(unname(ranges), ids)
mcols(exons)$gene_name <- genes
unnamed <- `rownames<-`(counts, ids)
keep(SummarizedExperiment(unnamed, rowRanges = exons, colData = sheet), "SummarizedExperiment_with_symbols")
keep(DGEList(unnamed, samples = sheet[-1], group = c("ill", "well", ""), genes = data.frame(Symbol = genes)), "DGEList")
keep(new("EList", list(E = counts, targets = sheet)), "EList")
probes <- paste0(1:6, "_at")
features <- data.frame(`Gene Symbol` = genes, row.names = probes, check.names = FALSE)
arrays <- ExpressionSet(
  `rownames<-`(counts, probes), AnnotatedDataFrame(sheet), AnnotatedDataFrame(features), annotation = "GPL1"
)
keep(list(GSE1_series_matrix.txt.gz = arrays), "ExpressionSet")

# Whatever else a workspace holds must not get in the way.
compiled <- compiler::cmpfun(function(x) for (i in x) sum(i))
clutter <- list(as.raw(1:9), base::paste, asNamespace("base"), as.environment("package:stats"), 1:2e9, y ~ x, sum)
save(counts, compiled, clutter, file = "workspace.RData")
save(counts, sheet, file = "two_tables.RData")
keep(sheet, "sheet")
keep(lm(age ~ 1, sheet)["call"], "no_table")
keep(unname(counts), "no_names")
cells <- DataFrame(donor = "d", cell_type = c("B", "T", "T"), row.names = samples)
keep(SummarizedExperiment(list(counts = sparse), colData = cells), "cells")

# Single cells as scater and scran leave them: with logs, a reduced dimension, and antibodies named after genes.
suppressMessages(library(SingleCellExperiment))
umis <- Matrix(outer(1:6, 1:8) %% 9, sparse = TRUE, dimnames = list(genes, paste0("cell", 1:8)))
sizes <- colSums(umis) / mean(colSums(umis))
logs <- Matrix(log2(sweep(as.matrix(umis), 2, sizes, "/") + 1), sparse = TRUE)
types <- rep(c("B", "T"), each = 4)
experiment <- SingleCellExperiment(
  list(logcounts = logs, counts = umis),
  colData = DataFrame(donor = rep(c("a", "b"), 4), cell_type = factor(types), qc = I(DataFrame(low = logical(8)))),
  reducedDims = list(PCA = cbind(1:8, 8:1)),
  altExps = list(ADT = SingleCellExperiment(list(counts = 1000 * umis[1:2, ])))
)
sizeFactors(experiment) <- sizes
keep(experiment, "SingleCellExperiment")
keep(`assays<-`(experiment, value = list(logcounts = logs)), "SingleCellExperiment_normalised")
keep(swapAltExp(experiment, "ADT", saved = "RNA"), "SingleCellExperiment_antibodies")
# As DropletUtils reads Cell Ranger's output: ids for row names, and barcodes in place of column names.
barcodes <- paste0(strrep("ACGT", 3), outer(c("A", "C"), c("A", "C", "G", "T"), paste0), "-1")
droplets <- SingleCellExperiment(
  list(counts = `dimnames<-`(umis, list(ids, NULL))),
  rowData = DataFrame(ID = ids, Symbol = genes, Type = rep(c("Gene Expression", "Antibody Capture"), c(5, 1))),
  colData = DataFrame(Sample = rep(c("a", "b"), 4), Barcode = barcodes)
)
colLabels(droplets) <- Rle(types)
keep(droplets, "SingleCellExperiment_droplets")
