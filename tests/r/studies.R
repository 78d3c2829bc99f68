# Expected values for mixed models, meta-analysis and tests of genes, on simulated data.
# Run from this folder: Rscript studies.R
suppressMessages({library(lmerTest); library(pbkrtest); library(nlme); library(metafor); library(limma)})
set.seed(1)
dir.create("studies", showWarnings = FALSE)
save <- function(table, name) write.table(table, file.path("studies", paste0(name, ".tsv")), sep = "\t", quote = FALSE, row.names = FALSE)
types <- c("B cell", "T cell", "NK cell", "monocyte")

# Fourteen subjects at three visits. The types' subject effects run from none to far above the noise.
visits <- expand.grid(day = c("d0", "d7", "d28"), donor = sprintf("p%02d", 1:14))
person <- as.integer(visits$donor)
visits$arm <- factor(ifelse(person <= 6, "placebo", "vaccine"))
visits$age <- round(runif(14, 20, 70))[person]
visits$sample <- sprintf("s%02d", seq_len(nrow(visits)))
for (k in 1:4) {
  planted <- 0.02 * (visits$arm == "vaccine") * (visits$day == "d7")
  visits[[types[k]]] <- round(0.25 + planted + rnorm(14, 0, c(0, 0.01, 0.03, 0.1)[k])[person] + rnorm(42, 0, 0.015), 5)
}
visits$attended <- !(seq_len(42) %in% c(2, 3, 9, 13, 20, 26, 27, 31, 41))
save(visits, "visits")

# With missed visits, by lme4 with Kenward and Roger's tests. The terms are: intercept, arm, d7, d28, age, arm:d7 and arm:d28.
contrasts <- list(`d0 to d7` = c(0, 0, 0, 0, 0, 1, 0), `d0 to d28` = c(0, 0, 0, 0, 0, 0, 1), average = c(0, 3, 0, 0, 0, 1, 1) / 3,
                  `time d0 to d7` = c(0, 0, 2, 0, 0, 1, 0) / 2, `time d0 to d28` = c(0, 0, 0, 2, 0, 0, 1) / 2)
by_lme4 <- function(scale) do.call(rbind, lapply(types, function(type) {
  seen <- transform(visits[visits$attended, ], y = scale(visits[visits$attended, type]))
  fit <- suppressMessages(lmer(y ~ arm * day + age + (1 | donor), seen, control = lmerControl(optimizer = "bobyqa")))
  do.call(rbind, lapply(names(contrasts), function(name) {
    test <- contest1D(fit, contrasts[[name]], ddf = "Kenward-Roger")
    data.frame(cell_type = type, contrast = name, difference = test$Estimate, error = test$`Std. Error`,
               df = test$df, p = test$`Pr(>|t|)`,
               sd = sqrt(sum(as.data.frame(VarCorr(fit))$vcov)))
  }))
}))
save(by_lme4(identity), "lme4")
save(by_lme4(function(share) log(share + 0.001) - log(1.001 - share)), "lme4_logit")

# With every visit, by nlme, whose degrees of freedom are exact for a balanced design.
save(do.call(rbind, lapply(types, function(type) {
  tests <- summary(lme(y ~ arm + day + age, transform(visits, y = visits[[type]]), ~ 1 | donor))$tTable
  data.frame(cell_type = type, term = rownames(tests), difference = tests[, "Value"], df = tests[, "DF"], p = tests[, "p-value"])[-1, ]
})), "nlme")

# Five cohorts, whose true effects agree for the first two types and not for the others.
sizes <- c(8, 12, 20, 9, 30)
cohorts <- data.frame(cohort = rep(letters[1:5], 2 * sizes + 3), group = unlist(lapply(sizes, function(n) rep(c("control", "case"), c(n, n + 3)))))
for (k in 1:4) {
  effect <- rnorm(5, c(0, 0.8, 0.5, -1)[k], c(0, 0, 0.7, 1.5)[k])[as.integer(factor(cohorts$cohort))]
  cohorts[[types[k]]] <- round(0.25 + 0.02 * (effect * (cohorts$group == "case") + rnorm(nrow(cohorts))), 5)
}
save(cohorts, "cohorts")
fits <- lapply(types, function(type) {
  side <- function(group, summarise) c(tapply(cohorts[cohorts$group == group, type], cohorts$cohort[cohorts$group == group], summarise))
  effects <- escalc("SMD", m1i = side("case", mean), sd1i = side("case", sd), n1i = side("case", length),
                    m2i = side("control", mean), sd2i = side("control", sd), n2i = side("control", length))
  rma(yi, vi, data = effects, control = list(threshold = 1e-12, maxiter = 10000))
})
save(do.call(rbind, Map(function(type, fit) data.frame(
  cell_type = type, effect_size = fit$b[1], low = fit$ci.lb, high = fit$ci.ub, p = fit$pval, tau2 = fit$tau2,
  i2 = max(0, 1 - (fit$k - 1) / fit$QE), p_heterogeneity = fit$QEp), types, fits)), "metafor")
save(do.call(rbind, Map(function(type, fit) data.frame(
  cell_type = type, cohort = letters[1:5], g = c(fit$yi), variance = fit$vi, weight = weights(fit) / 100,
  effect_without = leave1out(fit)$estimate, p_without = leave1out(fit)$pval), types, fits)), "metafor_cohorts")

# Mixtures of the four types, in which the cases have more B cells, and a few values are missing.
mixed <- data.frame(sample = sprintf("m%02d", 1:36), group = factor(rep(c("control", "case"), 18), c("control", "case")), age = round(runif(36, 20, 70)))
cells <- matrix(rgamma(144, 6), 36, dimnames = list(NULL, types))
cells[, 1] <- cells[, 1] * ifelse(mixed$group == "case", 1.5, 1)
cells <- cells / rowSums(cells)
linear <- matrix(2^rnorm(240, 7, 1.5), 60) %*% t(cells) * 2^matrix(rnorm(2160, 0, 0.2 * sqrt(6 / rchisq(60, 6))), 60)
linear[1:6, mixed$group == "case"] <- 1.6 * linear[1:6, mixed$group == "case"]
linear <- round(linear, 2)
linear[cbind(c(7, 8, 8, 9), c(1, 4, 9, 4))] <- NA
dimnames(linear) <- list(sprintf("G%02d", 1:60), mixed$sample)
mixed$site <- factor(rep(c("east", "east", "west", "west"), 9))
save(cbind(mixed, cells), "mixtures")
save(data.frame(gene = rownames(linear), linear), "mixture_genes")
tests <- function(values, design, column, weights = NULL, widening = 1) {
  fit <- eBayes(lmFit(values, design, weights = weights))
  p <- 2 * pt(-abs(fit$t[, column]) / widening, fit$df.total)
  data.frame(gene = rownames(values), effect = fit$coefficients[, column], p = p, q = p.adjust(p, "BH"))
}
relative <- linear / rowMeans(linear, na.rm = TRUE)
within_types <- function(shares, case, widen) {
  design <- cbind(shares, shares * case)
  weights <- 1 / rowMeans(apply(na.omit(relative), 1, function(y) rstandard(lm(y ~ 0 + shares))^2))
  weighted <- design * sqrt(weights)
  filled <- apply(relative, 1, function(y) replace(y * sqrt(weights), is.na(y), mean(y * sqrt(weights), na.rm = TRUE)))
  fit <- lm(filled ~ 0 + weighted)
  noise <- sweep(pmax(fitted(fit), 0)^2, 2, (0.3 * colMeans(fitted(fit)))^2, "+")
  sway <- solve(crossprod(weighted), t(weighted))^2
  do.call(rbind, lapply(1:4, function(k) {
    ratio <- apply(noise, 2, function(v) weighted.mean(v, sway[4 + k, ]) / weighted.mean(v, 1 - hat(weighted, FALSE)))
    cbind(cell_type = types[k], tests(relative, design, 4 + k, weights, if (widen) sqrt(pmax(ratio, 1)) else 1))
  }))
}

# The sites are alike in their cells, so their models are the plain ones.
save(tests(log2(linear), model.matrix(~ mixed$site + mixed$age + cells[, -1]), 2), "limma_site")
save(within_types(cells, mixed$site == "west", FALSE), "limma_within_site")

# The groups are not.
place <- c(cells %*% coef(lm(cells ~ mixed$group + mixed$age))[2, ])
save(tests(log2(linear), model.matrix(~ mixed$group + mixed$age + cells[, -1] + poly(place, 3)[, -1]), 2), "limma_group")
as_rna <- function(logs) prop.table(sweep(cells, 2, exp(logs), "*"), 1)
misfit <- function(logs) mean(log(colSums(resid(lm(t(na.omit(relative)) ~ 0 + as_rna(logs)))^2))) + 1e-3 * sum(logs^2)
best <- optim(rep(0, 4), misfit, method = "BFGS", control = list(reltol = 1e-14))
save(within_types(as_rna(best$par), mixed$group == "case", TRUE), "limma_within_group")
