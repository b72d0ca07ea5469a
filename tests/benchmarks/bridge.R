# ln Z by R's bridgesampling. Arguments: the model, the method, and CSV files of the data and the unconstrained draws.
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[3])
draws <- as.matrix(read.csv(arguments[4]))

# The density of the logarithm of a half-normal scale.
log_scale <- function(u) log(2) + dnorm(exp(u), log = TRUE) + u

models <- list(
  radon = function(x, data) {
    a <- x[-(1:3)]
    dnorm(x[1], 0, 10, log = TRUE) + log_scale(x[2]) + log_scale(x[3]) +
      sum(dnorm(a, x[1], exp(x[2]), log = TRUE)) + sum(dnorm(data$y, a[data$county], exp(x[3]), log = TRUE))
  },
  mixture = function(x, data) {
    sum(dnorm(x, 0, 5, log = TRUE)) + sum(log(0.45 * dnorm(data$y, x[1]) + 0.55 * dnorm(data$y, x[2])))
  }
)

bounds <- setNames(rep(Inf, ncol(draws)), colnames(draws))
start <- Sys.time()
log_z <- tryCatch(
  bridgesampling::bridge_sampler(
    draws, models[[arguments[1]]], data = data, lb = -bounds, ub = bounds, method = arguments[2], silent = TRUE
  )$logml,
  error = function(e) NaN
)
cat(format(c(as.numeric(Sys.time() - start, units = "secs"), log_z), digits = 12))
