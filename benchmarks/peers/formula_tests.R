# Rscript formula_tests.R FORMULA FAMILY: lmerTest's p-value of each term, in each table of one seed.
source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "formula_models.R"))

p_values <- function(table) quietly(anova(lmerTest::as_lmerModLmerTest(fitted_model(table))))[["Pr(>F)"]]
write.csv(do.call(rbind, lapply(split(rows, rows$seed), p_values)), stdout(), row.names = FALSE)
