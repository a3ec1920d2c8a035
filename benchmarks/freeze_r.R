# Write tests/data/r_values.json: a small data set, and what R's packages make of it.
# Run from the repository's root: Rscript benchmarks/freeze_r.R
# It needs jsonlite and the `packages` below.

set.seed(1)
rows <- 60
data <- data.frame(
  X = round(runif(rows, -1, 1), 3),
  Z = round(runif(rows, -1, 1), 3),
  w = round(exp(runif(rows, -1, 1)), 3),
  site = rep(1:10, c(20, 12, 2, 3, 4, 5, 1, 6, 3, 4)),
  school = rep(1:12, each = 5),
  pair = rep(1:6, each = 10)
)
data$A <- data$school %% 2
data$W <- round(data$Z + runif(rows, -0.5, 0.5), 3)
data$Y <- round(data$A + data$X + runif(12, -1, 1)[data$school] + runif(rows, -1, 1), 3)

errors <- function(covariance) sqrt(diag(as.matrix(covariance)))

conventional <- function(weights) {
  fit <- lm(Y ~ A + X, data, weights = weights)
  iv <- function(type, clusters = NULL) {
    estimatr::iv_robust(
      Y ~ A + X + W | A + X + Z, data,
      weights = weights, clusters = clusters, se_type = type
    )$std.error
  }
  list(
    ols = list(
      HC0 = errors(sandwich::vcovHC(fit, "HC0")),
      HC1 = errors(sandwich::vcovHC(fit, "HC1")),
      CR1 = errors(clubSandwich::vcovCR(fit, data$site, type = "CR1")),
      stata = errors(clubSandwich::vcovCR(fit, data$site, type = "CR1S")),
      HC3 = errors(sandwich::vcovHC(fit, "HC3")),
      CR3 = errors(clubSandwich::vcovCR(fit, data$site, type = "CR3"))
    ),
    iv = list(HC0 = iv("HC0"), HC1 = iv("HC1"), stata = iv("stata", data$site))
  )
}

# Where all units have the same leverage, CR2 and the unbiased jackknife are one estimator.
balanced <- function(formula, clusters) {
  test <- clubSandwich::coef_test(lm(formula, data), "CR2", cluster = clusters, coefs = "A")
  c(test$SE, test$df_Satt)
}

packages <- c("sandwich", "clubSandwich", "estimatr")
values <- list(
  versions = sapply(packages, function(name) format(packageVersion(name)), simplify = FALSE),
  data = as.list(data),
  unweighted = conventional(rep(1, rows)),
  weighted = conventional(data$w),
  balanced = list(
    rows = balanced(Y ~ A, seq_len(rows)),
    clusters = balanced(Y ~ A, data$school),
    pairs_of_clusters = balanced(Y ~ A + factor(pair), data$school),
    clustered_pairs = balanced(Y ~ A + factor(pair), data$pair)
  )
)
jsonlite::write_json(values, "tests/data/r_values.json", digits = NA, auto_unbox = TRUE, pretty = TRUE)
