# Rscript formula_contrasts.R FORMULA FAMILY FACTOR [COLUMN VALUE]: emmeans's 90% intervals against the first level.
source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "formula_models.R"))

at <- if (length(given) > 3) setNames(list(as.numeric(given[5])), given[4]) else list()
means <- quietly(emmeans::emmeans(fitted_model(rows), given[3], at = at, data = rows))
found <- confint(emmeans::contrast(means, "trt.vs.ctrl", adjust = "none"), level = 0.9)
write.csv(with(found, data.frame(mean = estimate, lower = lower.CL, upper = upper.CL, error = SE)), stdout(), row.names = FALSE)
