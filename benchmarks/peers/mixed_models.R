# A peer for costs/grouped.py: Rscript mixed_models.R FOLDER ENGINE FORMULA
# It prints the CPU seconds from the table to the predictions, and then the predictions.
given <- commandArgs(trailingOnly = TRUE)
engine <- given[2]
model <- as.formula(given[3])
suppressMessages(library(if (endsWith(engine, "mer")) "lme4" else "glmmTMB", character.only = TRUE))
tables <- lapply(file.path(given[1], c("train.csv", "new.csv")), read.csv)

spent <- system.time(suppressMessages(suppressWarnings({
  fit <- switch(engine,
    lmer = lmer(model, tables[[1]], control = lmerControl(check.nobs.vs.nRE = "ignore")),
    glmer = glmer(model, tables[[1]], binomial, control = glmerControl(check.nobs.vs.nRE = "ignore")),
    glmmTMB(model, tables[[1]], family = get(engine))
  )
  means <- predict(fit, tables[[2]], type = "response", allow.new.levels = TRUE)
})))
writeLines(format(c(sum(spent[1:2]), means), digits = 10))
