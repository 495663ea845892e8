# For linear/effects.py: Rscript effects.R FORMULA FAMILY EFFECT, with the tables on standard input.
# Intervals are Satterthwaite's for lmer, and Wald's for the other families.
arguments <- commandArgs(trailingOnly = TRUE)
model <- as.formula(arguments[1])
family <- arguments[2]
effect <- arguments[3]

coefficients_of <- function(table) {
  quick <- lme4::glmerControl(optimizer = "nloptwrap", calc.derivs = FALSE)
  switch(family,
    gaussian = coef(summary(lmerTest::lmer(model, table))),
    poisson = coef(summary(lme4::glmer(model, table, poisson, control = quick))),
    bernoulli = coef(summary(lme4::glmer(model, table, binomial, control = quick))),
    binomial = coef(summary(
      lme4::glmer(update(model, cbind(y, trials - y) ~ .), table, binomial, control = quick)
    )),
    negative_binomial = coef(summary(glmmTMB::glmmTMB(model, table, glmmTMB::nbinom2)))$cond,
    student_t = coef(summary(glmmTMB::glmmTMB(model, table, glmmTMB::t_family)))$cond,
    ordinal = coef(summary(ordinal::clmm(model, data = transform(table, y = ordered(y), id = factor(id)))))
  )
}

interval <- function(table) {
  row <- suppressMessages(suppressWarnings(coefficients_of(table)))[effect, ]
  freedom <- if ("df" %in% names(row)) row[["df"]] else Inf
  half <- qt(0.95, freedom) * row[["Std. Error"]]
  row[["Estimate"]] + c(mean = 0, lower = -half, upper = half)
}

tables <- read.csv(file("stdin"))
write.csv(t(sapply(split(tables, tables$seed), interval)), stdout(), row.names = FALSE)
