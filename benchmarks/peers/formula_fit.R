# For formulas/: Rscript formula_fit.R FORMULA FAMILY, with the table on standard input.
# It prints a row for each effect, for each variance component, and for a second fit's CPU seconds.
source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "formula_models.R"))

for (turn in 1:2) spent <- system.time(fit <- fitted_model(rows))
effects <- effects_of(fit, rows)
out <- data.frame(kind = "effect", group = "", first = rownames(effects), second = "", effects, singular = FALSE)
line <- function(kind, group, first, second, estimate, singular)
  data.frame(kind, group, first, second, estimate, error = NA, df = NA, singular)
if (inherits(fit, "merMod")) out <- rbind(out, with(as.data.frame(lme4::VarCorr(fit)),
  line("component", grp, var1, var2, sdcor, lme4::isSingular(fit))))
write.csv(rbind(out, line("seconds", "", "", "", sum(spent[1:2]), FALSE)), stdout(), row.names = FALSE)
