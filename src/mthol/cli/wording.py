"""Put the library's messages in the command line's terms: flags in place of Python's arguments."""

import re

# The arguments that a message may show with a value, as in max_steps=500.
_VALUED = "likelihood|inference|degree|kernel|max_steps|num_(?:chains|warmup|samples)|target_accept"
_VALUED += "|hold_out"
# The first alternative passes over quoted text, which is the user's own.
_ARGUMENT = re.compile(
    r"""(?<!\w)(?:'[^']*'|"[^"]*")|(?<![\w/.-])(?:"""
    rf"(?P<name>{_VALUED})=(?:'(?P<text>[^']*)'|(?P<number>[\d.]*\d))"
    r"|solvers\.(?P<solver>\w+)|(?P<bare>max_steps|ordered=True|(?:task|time|exposure|trials)_column"
    r"|(?:group|shared)_columns)\b)"
)
_PHRASES = {
    "an input with astype('category')": "an input with --inputs or --categories",
    "seasons must be 'auto', None,": "--seasons must be none,",
    "seasons needs": "--seasons needs",
    "with target_scaling='shared'": "again, on all the rows",
    "group_slopes": "--slopes",
    "in a formula, or astype('category')": "in a --formula, or --categories",
    "known_variance is all the noise. Leave out weights and noise_by": (
        "--known-variance is all the noise. Leave out --weights and --noise-by"
    ),
    "likelihood must be": "--likelihood must be",
    "set likelihood to": "set --likelihood to",
    ", or an instance of mthol.likelihoods.Likelihood": "",
    "For classes, use a classifier.": "For classes, leave it out.",
    "use MultiTaskGPRegressor or MultiTaskGPClassifier": "use --model gp",
    "not in the file. In Python": "not in the file, so the command line cannot load it. In Python",
}


def _flag(match: re.Match[str]) -> str:
    if match["solver"]:
        return f"--solver {match['solver'].lower()}"
    if not (name := match["name"] or match["bare"]):
        return match[0]
    name = re.sub("_columns?$|=True$", "", name.replace("group_", "groups_"))
    flag = "--" + name.replace("_", "-")
    return f"{flag} {match['text'] or match['number']}" if match["name"] else flag


def with_flags(message: str) -> str:
    """The lines that point at a place in a formula stay as they are."""
    message, *pointing = re.split(r"(\n  .*\n +\^+)$", message)
    for phrase, ours in _PHRASES.items():
        message = message.replace(phrase, ours)
    return re.sub("^y has", "The target has", _ARGUMENT.sub(_flag, message)) + "".join(pointing)
