"""From the linear model's sites, to the variables that ArviZ shows in the user's units."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats, SiteValues, joined
from mthol.likelihoods import Likelihood
from mthol.linear.labels import EffectLabels
from mthol.linear.levels import CONSTANT
from mthol.linear.model import EffectsPrior, sites_by_function
from mthol.linear.predictor import with_task_terms
from mthol.linear.terms import LinearTerms


class LinearVariables(NamedTuple):
    """It works on lists with each latent function's sites, among which are its ``effects``."""

    labels: EffectLabels
    terms: LinearTerms
    likelihood: Likelihood
    priors: Sequence[EffectsPrior]

    def with_effects(self, sites: SiteValues) -> list[SiteValues]:
        pairs = zip(sites_by_function(sites, len(self.priors)), self.priors, strict=True)
        return [sites | {"effects": prior.effects_at(sites)} for sites, prior in pairs]

    def _scalar_names(self, sites: SiteValues) -> list[str]:
        """Of the scales that each latent function has one of. They stay standardised."""
        return [
            name
            for name, values in sites.items()
            if name.endswith(("scale", "_level", "_spread")) and values.ndim == 1
            if "/" not in name and name not in self.likelihood.sites
        ]

    def _level_variables(self, by_function: list[SiteValues]) -> SiteValues:
        """The further groupings' effects and scales, in the user's units."""
        layout, width = self.terms.level_layout, self.terms.num_inputs + 1
        of_functions = [layout.split(sites["level_effect"]) for sites in by_function]
        variables, intercepts = {}, []
        for number, parts in enumerate(zip(*of_functions, strict=True)):
            each_effect = np.eye(width)[layout.columns(number)]
            to_coef, to_intercept = self.labels.units._replace(origin=0.0).effects(each_effect)
            effects = joined(parts, -2)
            intercepts.append(effects @ to_intercept)
            if layout.columns(number) != [CONSTANT]:
                variables[f"group_{number + 1}_coef"] = effects @ to_coef
        return variables | {"level_effect": np.concatenate(intercepts, 1)}

    def of(self, by_function: list[SiteValues]) -> SiteValues:
        first = by_function[0]

        def of_all(name: str) -> Floats:
            return joined([sites[name] for sites in by_function])

        numbers = self.labels.schema.task_terms
        effects = [
            with_task_terms(sites["effects"], sites.get("level_effect"), self.terms, numbers)
            for sites in by_function
        ]
        coef, intercept = self.labels.effects(joined(effects, -2))
        variables = {
            "W": (coef[:, :-1] - coef[:, -1:]).swapaxes(1, -1),
            "coef": coef[:, :-1],
            "mu": coef[:, -1],
            "intercept": intercept[:, :-1],
        }
        if self.terms.level_counts:
            variables |= self._level_variables(by_function)
        for name in ("noise", "group_scale"):
            if name in first:
                variables[name] = self.labels.units.scale * of_all(name)
        variables |= {name: of_all(name) for name in self._scalar_names(first)}
        common = "degree", *self.likelihood.sites
        variables |= {name: first[name] for name in common if name in first}
        return {name: values for name, values in variables.items() if values.size}

    def dims(self, sites: SiteValues) -> dict[str, list[str]]:
        of_classes = ["class"] * len(self.likelihood.shape)
        further = [f"group_{number + 1}" for number in range(len(self.terms.level_counts))]
        return {
            **{f"{name}_coef": [f"{name}_level", *of_classes, "input"] for name in further},
            "W": ["input", *of_classes, "task"],
            "coef": ["task", *of_classes, "input"],
            "mu": [*of_classes, "input"],
            "intercept": ["task", *of_classes],
            "noise": ["task"],
            "level_effect": ["level", *of_classes],
            "group_scale": ["grouping", *of_classes],
            **dict.fromkeys(self._scalar_names(sites), of_classes),
        }
