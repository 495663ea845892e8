# What the scripts formula_*.R share. Their first two arguments are a formula and one of our families.
invisible(Sys.setlocale("LC_COLLATE", "C"))
given <- commandArgs(trailingOnly = TRUE)
model <- as.formula(given[1])
family <- given[2]
rows <- read.csv(file("stdin"), stringsAsFactors = TRUE)
quietly <- function(value) suppressMessages(suppressWarnings(value))

groupings <- unlist(lapply(quietly(lme4::findbars(model)), function(bar) all.vars(bar[[3]])))
for (name in setdiff(groupings, all.vars(quietly(lme4::nobars(model))))) rows[[name]] <- factor(rows[[name]])
if (family == "ordinal") rows[[all.vars(model)[1]]] <- ordered(rows[[all.vars(model)[1]]])

fitted_model <- function(table) {
  by_tmb <- function(kind, zeros = ~0, form = model) glmmTMB::glmmTMB(form, table, kind, zeros)
  quietly(switch(family,
    gaussian = do.call(lme4::lmer, list(model, table)),
    poisson = lme4::glmer(model, table, poisson),
    bernoulli = , binomial = lme4::glmer(model, table, binomial),
    ordinal = ordinal::clmm(model, data = table),
    gamma = by_tmb(Gamma("log")),
    # glmmTMB's own lognormal has one standard deviation on the scale of y, and so is another model.
    lognormal = by_tmb(gaussian(), form = update(model, log(.) ~ .)),
    beta = by_tmb(glmmTMB::beta_family()),
    beta_binomial = by_tmb(glmmTMB::betabinomial()),
    zero_inflated_poisson = by_tmb(poisson(), ~1),
    zero_inflated_negative_binomial = by_tmb(glmmTMB::nbinom2(), ~1)
  ))
}

# Satterthwaite's degrees of freedom are for normal targets, on tables where they are not costly.
effects_of <- function(fit, table) {
  has_freedom <- family == "gaussian" && nrow(table) < 20000
  found <- quietly(coef(summary(if (has_freedom) lmerTest::as_lmerModLmerTest(fit) else fit)))
  if (is.list(found)) found <- found$cond
  if (family == "ordinal") found <- found[names(fit$beta), , drop = FALSE]
  data.frame(estimate = found[, 1], error = found[, 2], df = if (has_freedom) found[, "df"] else Inf,
             row.names = rownames(found))
}
