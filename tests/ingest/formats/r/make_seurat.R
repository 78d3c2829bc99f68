# Simulated Seurat objects in the layouts of versions 3 and 5. Run it in this folder, with SeuratObject 5.
library(SeuratObject)

genes <- c("CD3E", "CD19", "CD14", "NKG7", "LYZ", "MS4A1")
counts <- Matrix::Matrix(outer(1:6, 1:8), sparse = TRUE, dimnames = list(genes, paste0("cell", 1:8)))
cells <- data.frame(patient = rep(c("a", "b"), 4), row.names = colnames(counts))
keep <- function(assay, name, change = identity) {
  object <- CreateSeuratObject(assay, meta.data = cells)
  Idents(object) <- rep(c("B", "T"), each = 4)
  object[["integrated"]] <- CreateAssayObject(data = as.matrix(counts[1:3, ]) - 9)
  DefaultAssay(object) <- "integrated"
  saveRDS(change(object), paste0(name, ".rds"))
}

keep(CreateAssayObject(counts), "Seurat_3")
keep(CreateAssay5Object(counts), "Seurat_5")
keep(CreateAssay5Object(counts), "Seurat_5_split", function(object) {
  object[["RNA"]] <- split(object[["RNA"]], f = object$patient)
  object
})
keep(CreateAssayObject(data = log1p(sweep(as.matrix(counts), 2, Matrix::colSums(counts), "/") * 1e4)), "Seurat_normalised")
