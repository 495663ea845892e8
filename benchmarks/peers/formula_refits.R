# Rscript formula_refits.R FORMULA FAMILY SETS: two classes, simulated from the fitted model and fitted again.
# Each set has a row for each effect, with its truth, and its targets as a text of 0 and 1.
source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "formula_models.R"))

target <- all.vars(model)[1]
rows[[target]] <- as.integer(factor(rows[[target]])) - 1
fit <- fitted_model(rows)
sets <- lapply(simulate(fit, as.integer(given[3]), seed = 1), function(y) {
  rows[[target]] <- y
  effects <- effects_of(fitted_model(rows), rows)
  data.frame(effect = rownames(effects), truth = lme4::fixef(fit), effects, y = paste0(c("y", y), collapse = ""))
})
write.csv(cbind(set = rep(seq_along(sets), each = nrow(sets[[1]])), do.call(rbind, sets)), stdout(), row.names = FALSE)
