# The peer of smc_bridge.py. Arguments: the seed, the number of draws and their dimension.
# It reads the draws from stdin. Each message on stdout is a flag for the last one, then one vector of doubles.
arguments <- as.integer(commandArgs(TRUE))
set.seed(arguments[1])
input <- file("stdin", "rb")
output <- file("/dev/stdout", "wb", raw = TRUE)
draws <- matrix(readBin(input, "double", arguments[2] * arguments[3]), arguments[2])
colnames(draws) <- paste0("x", seq_len(ncol(draws)))
bounds <- setNames(rep(Inf, ncol(draws)), colnames(draws))

send_message <- function(values) {
  writeBin(as.double(values), output)
  flush(output)
}

request_log_density <- function(point, data) {
  send_message(c(0, point))
  readBin(input, "double")
}

# Warp-III is the more accurate of the package's two methods.
fit <- bridgesampling::bridge_sampler(
  draws, request_log_density, data = NULL, lb = -bounds, ub = bounds, method = "warp3", silent = TRUE
)
send_message(c(1, rep(fit$logml, ncol(draws))))
