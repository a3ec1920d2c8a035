# fixest's IV, prediction and OLS, for speed.py. It prints the estimate and the best time.
suppressMessages(library(fixest))
setFixest_nthreads(2)
setFixest_notes(FALSE)
given <- as.list(commandArgs(TRUE))
names(given) <- c("folder", "bridge", "effect", "vcov", "weights")

read <- function(name) {
  path <- file.path(given$folder, name)
  columns <- readLines(paste0(path, ".names"))
  values <- matrix(readBin(path, "double", file.size(path) / 8), ncol = length(columns))
  frame <- setNames(as.data.frame(values), columns)
  factors <- grep("^f", columns)
  frame[factors] <- lapply(frame[factors], as.integer)
  frame
}
experiment <- read("exp")
records <- read("obs")
weights <- if (nzchar(given$weights)) as.formula(paste("~", given$weights))
vcov <- if (given$vcov == "hetero") "hetero" else as.formula(paste("~", given$vcov))

run <- function() {
  slopes <- coef(feols(as.formula(given$bridge), records, "iid", weights = weights, lean = TRUE))
  names(slopes) <- sub("^fit_", "", names(slopes))
  slopes <- slopes[names(slopes) != "(Intercept)"]
  experiment$index <- drop(as.matrix(experiment[names(slopes)]) %*% slopes)
  fit <- feols(as.formula(given$effect), experiment, vcov, weights = weights, lean = TRUE)
  coef(fit)[["a"]]
}
times <- c()
while (length(times) < 2 || sum(times[-1]) < 1.5) {
  start <- Sys.time()
  estimate <- run()
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
cat(format(estimate, digits = 15), min(times), "\n")
