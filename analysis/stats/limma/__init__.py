"""Differential expression by limma-voom, and TMM, written from their papers."""
